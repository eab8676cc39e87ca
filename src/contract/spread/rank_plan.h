// One rank's side of a Spread: where the rank's parts are stored, and the programs of its cells.
#pragma once

#include <map>

#include "contract/schedule/planner.h"
#include "contract/spread/spread.h"

namespace einfold {

struct RankSetup {
  int rank;
  Settings settings;  // with this rank's shares of the budgets
  Demand demand;
  Machine machine;
};

// The homes in SpreadJob::job are those of this rank's own parts. Homes here have a stride for the
// unit label too.
class RankPlan {
 public:
  // Throws BudgetError if this rank's work does not fit.
  RankPlan(const SpreadJob& job, const Spread& spread, RankSetup setup);

  const SpreadJob& job() const { return job_; }
  const Spread& spread() const { return spread_; }
  const RankSetup& setup() const { return setup_; }
  Index message_bytes() const { return message_bytes_; }
  std::optional<DeviceId> gpu() const {
    const std::optional<DeviceId>& gpu = setup_.demand.operand_gpu;
    return gpu && gpu->ordinal == DeviceId::several ? setup_.machine.devices.front() : gpu;
  }

  const Home& tensor_home(int tensor) const { return homes_[tensor]; }
  const Home& target_home(int phase) const { return targets_[phase]; }
  const Home& output_home() const { return output_; }

  // The bytes of the tensor's largest box in any cell of `phase`.
  Index slot_bytes(int phase, const Distribution& distribution) const;

  // The memory that the rank holds besides a cell's program, or besides the final copy's.
  Figures held(int phase) const { return held_[phase]; }

  // `cell` has a dimension for every label. The plan's operands are the phase's inputs.
  std::shared_ptr<const Schedule> cell_plan(int phase, const Box& cell) const;

  // The box that this rank copies from the last tensor to the output, and the copy's plan or null.
  const Box& finished_box() const { return finished_box_; }
  const Schedule* finish_plan() const { return finish_.get(); }

  const Usage& usage() const { return usage_; }
  const Schedule* costliest_plan() const { return costliest_.get(); }

 private:
  struct Side {
    const Labels& labels;
    Home home;
  };

  void place_results();
  void plan_phase(int phase);
  void plan_finish();
  std::shared_ptr<const Schedule> plan_local(const std::vector<Side>& inputs, const Side& output,
                                             const Shape& extents, Tree tree, int phase) const;
  std::shared_ptr<const Schedule> plan_in_what_is_left(Job local, Tree tree, int phase) const;
  void count(const std::shared_ptr<const Schedule>& plan, int phase, double times);

  const SpreadJob& job_;
  const Spread& spread_;
  RankSetup setup_;
  Shape extents_;
  Index message_bytes_;
  std::vector<Home> homes_;
  std::vector<Home> targets_;
  Home output_;
  std::vector<Figures> held_;  // for each phase, then for the last copy
  std::vector<std::map<Shape, std::shared_ptr<const Schedule>>> plans_;
  Box finished_box_;
  std::shared_ptr<const Schedule> finish_;

  Usage usage_;
  std::shared_ptr<const Schedule> costliest_;
  double costliest_flops_ = -1;
};

}  // namespace einfold
