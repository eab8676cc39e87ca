// One rank's side of a Spread: where its parts rest, and the programs of its cells.
#pragma once

#include <map>

#include "schedule/planner.h"
#include "spread/spread.h"
#include "spread/tally.h"

namespace einfold {

struct Site {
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
  RankPlan(const SpreadJob& job, const Spread& spread, Site site);

  const Site& site() const { return site_; }
  Index wire_bytes() const { return wire_bytes_; }
  std::optional<DeviceId> gpu() const { return site_.demand.operand_gpu; }

  const Home& tensor_home(int tensor) const { return homes_[tensor]; }
  const Home& target_home(int pass) const { return targets_[pass]; }
  const Home& output_home() const { return output_; }

  // Of the largest box of a tensor in a cell of that pass.
  Index slot_bytes(int pass, const Holding& holding) const;

  // What it holds beside the memory of a cell's own program, or of the last copy's.
  RankFigures held(int pass) const { return held_[pass]; }

  // The boxes have a dimension for every label. Its operands are the pass's inputs.
  std::shared_ptr<const Report::Outline> cell_plan(int pass, const Box& cell) const;

  // What this rank copies from the last tensor to the output, and how. Null for nothing.
  const Box& finished_box() const { return finished_box_; }
  const Report::Outline* finish_plan() const { return finish_.get(); }

  const RankFigures& figures() const { return figures_; }
  const std::vector<std::string>& devices() const { return devices_; }
  double seconds() const { return seconds_; }
  const Report::Outline* costliest_plan() const { return costliest_.get(); }

 private:
  struct Side {
    const Labels& labels;
    Home home;
  };

  void house_results();
  void plan_pass(int pass);
  void plan_finish();
  std::shared_ptr<const Report::Outline> plan_local(const std::vector<Side>& inputs,
                                                    const Side& output, const Shape& extents,
                                                    Tree tree, int pass) const;
  void count(const std::shared_ptr<const Report::Outline>& plan, int pass, double times);

  const SpreadJob& job_;
  const Spread& spread_;
  Site site_;
  Shape extents_;
  Index wire_bytes_;
  std::vector<Home> homes_;
  std::vector<Home> targets_;
  Home output_;
  std::vector<RankFigures> held_;  // for each pass, then for the last copy
  std::vector<std::map<Shape, std::shared_ptr<const Report::Outline>>> plans_;
  Box finished_box_;
  std::shared_ptr<const Report::Outline> finish_;

  RankFigures figures_;
  std::vector<std::string> devices_;
  double seconds_ = 0;
  std::shared_ptr<const Report::Outline> costliest_;
  double costliest_flops_ = -1;
};

// The figures of a program, planned or counted, with what the rank holds beside it.
RankFigures figures_of(const Report& report, const Program& program, const RankFigures& held);

}  // namespace einfold
