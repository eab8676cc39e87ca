// Lets any driver resume after any kind of death, with no help from the driver.
//
// A driver's steps are its copies, routines and messages. Which steps it takes follows from the
// plan and from the values that it fetches. So a save is a Snapshot between two steps, and a
// journal of what earlier steps wrote to the driver's own variables. A resumed driver starts from
// the top. Its steps are skipped, its fetches are answered from the journal, and at the saved step
// the snapshot comes back. A digest of all steps, the trace, shows that it has gone the same way.
//
// Each rank has its own snapshot and journal. They save just before the same message, and rank 0
// commits one state file for all.
#pragma once

#include "linalg/call/task.h"
#include "linalg/checkpoint/snapshot.h"
#include "linalg/session.h"

namespace einfold::linalg {

struct Step {
  std::string what;
  std::vector<TensorView> read{}, written{};
  bool is_collective = false;
};

TensorView view_of(const Matrix& matrix);

// With a group, all ranks make it, open it and take collective steps together.
class StepCheckpoint {
 public:
  // Locks the folder against other runs.
  StepCheckpoint(const Settings& settings, Group* group);
  StepCheckpoint(const StepCheckpoint&) = delete;
  StepCheckpoint& operator=(const StepCheckpoint&) = delete;
  ~StepCheckpoint();

  // Gives the machine the budgets with which the saved run was planned. check_fits() then compares
  // the plan with the budgets that it had before. Both throw if the run cannot resume.
  void adopt(const Task& task, Machine& machine);
  void check_fits(const Usage& planned) const;

  // Throws for other operands, and warns of damage. `storages` are as for drive().
  void open(const Task& task, std::span<const Storage> storages, const RunControl& control);

  // Runs the whole call, and deletes the files unless another try could get further.
  Report remove_after(const std::function<Report()>& call);

  // For the Session, around its driver. `memories` are its stacks.
  void begin(Session& session, std::span<const TensorView> memories);
  void end() const;

  // One more place that steps may write.
  void keep(const TensorView& region);

  // Calls work(), unless the saved run has taken this step.
  void take(const Step& step, const std::function<void()>& work);

  // For what the driver itself has computed: values that it sends, and memory that it will write.
  void add_to_trace(std::string_view bytes);
  void expose(const Matrix& memory);

 private:
  std::string path(std::string_view suffix) const;
  std::string state_path() const { return folder_ + "/einfold.steps.state"; }
  void read_state();
  std::vector<TensorView> trace(const Step& step);
  void record(const TensorView& variable);
  void replay(const TensorView& variable);
  void restore();
  bool is_due() const;
  void save();
  void commit(const std::string& text) const;
  [[noreturn]] void refuse(std::string_view reason) const;
  [[noreturn]] void refuse_steps() const;
  void warn_of_redo(std::string_view reason) const;

  Group alone_;
  Group& group_;
  std::string folder_;
  Settings settings_;
  File data_, journal_;
  std::optional<SavedSteps> saved_;  // until the run has caught up with it
  SavedSteps state_;
  Budgets given_;
  std::optional<Snapshot> snapshot_;
  Session* session_ = nullptr;
  std::optional<Footprint> exposed_;
  bool is_over_ = false;

  double start_ = 0, last_save_ = 0;
  double seconds_per_save_ = 0, seconds_per_byte_ = 0;
  Index saved_steps_ = 0;
  Index steps_between_saves_ = 0;  // for tests, in place of the clock
};

// Null without --checkpoint.
inline std::unique_ptr<StepCheckpoint> checkpoint_for(const Settings& settings, Group* group) {
  return settings.checkpoint.empty() ? nullptr : std::make_unique<StepCheckpoint>(settings, group);
}

}  // namespace einfold::linalg
