// A program's planned figures, and their JSON and text.
#pragma once

#include "contract/schedule/stepwise.h"
#include "path/tree.h"
#include "runtime/report.h"

namespace einfold {

// A job together with its tree, its machine and its compiled program.
struct Schedule {
  Job job;
  Tree tree;
  Machine machine;
  Program program;
  bool budgeted = true;  // false for a forecast that ignores the budgets

  // With --strip-exponent, `stepwise` runs, and `program` is only a summary for the report.
  std::shared_ptr<const Stepwise> stepwise{};
};

// The labels that are fixed to one value at a time in the whole tree, outermost first.
Labels sliced_labels(const Schedule& schedule);

Usage planned_usage(const Schedule& schedule);
Report planned_report(std::shared_ptr<const Schedule> schedule);
// The report of a plan whose figures are known. `compile` is called once its details are needed.
Report deferred_report(Report::Outline outline, std::function<Schedule()> compile);
// `report` must come from one of these two functions, or from a run of that plan.
const Schedule& schedule_of(const Report& report);

std::string title_of(int operands, DType dtype, const Shape& shape);
std::string title_of(const Job& job);
// Adds the keys "slices" and "largest_intermediate".
JsonMembers slice_members(const Job& job, const Tree& tree);

}  // namespace einfold
