// Keeps the progress of a contraction over ranks in a shared folder. Nothing in it depends on their
// number: it has the cells that are done, and each phase's result as one whole tensor.
//
// A result that is no sum is written there cell by cell. A sum has two places, which take the
// ranks' blocks in turn, so that the state always names one that is complete.
#pragma once

#include <chrono>

#include "contract/spread/spread.h"
#include "runtime/redistributor.h"

namespace einfold {

struct RankState {
  std::string job_digest{};
  std::string data_digest{};
  Tree tree{};
  bool keeps_slices = false;
  std::vector<int> cuts{};
  std::vector<Grid> grids{};

  int phase = 0;             // those before it are complete
  Index done = 0;            // of its cells
  std::vector<int> sides{};  // for each phase, the place that has its result
};

std::string rank_state_path(const std::string& folder);

[[noreturn]] void refuse_rank_state(const std::string& folder, std::string_view reason);

// A line with the format's version and a digest of the next, which is JSON.
std::string format_rank_state(const RankState& state);

// Throws if it is damaged, of a later version, or of another job.
RankState parse_rank_state(const std::string& text, const std::string& folder, const Job& job);

// Collective. Nothing if the folder has none.
std::optional<RankState> read_rank_state(Group& group, const std::string& folder, const Job& job);

// All of its functions are collective but part().
class RankCheckpoint {
 public:
  // Takes the folder for this run alone.
  RankCheckpoint(Group& group, std::string folder);

  // Throws if `found` is of other values than `operands`, which are this rank's own parts.
  void begin(const SpreadJob& job, const Spread& spread, const std::optional<RankState>& found,
             std::span<const TensorView> operands, Redistributor& redistributor,
             const std::function<bool()>& should_stop);

  int phase() const { return state_.phase; }
  Index done() const { return state_.done; }
  TensorView part(int phase) const { return place(phase, state_.sides[phase]); }

  bool is_due();

  // `sum` is this rank's block of the current phase's result, if that is a sum.
  void save(Index done, const TensorView* sum, Redistributor& redistributor);

  // For when the output is complete.
  void remove();

 private:
  using Clock = std::chrono::steady_clock;

  TensorView place(int phase, int side) const;
  void commit();

  Group& group_;
  std::string folder_;
  File data_;
  RankState state_;
  std::vector<TensorView> places_;  // the first of each phase
  Clock::time_point start_ = Clock::now();
  Clock::time_point due_ = start_;
};

}  // namespace einfold
