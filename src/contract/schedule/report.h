// A program -> its planned figures, and their JSON and text.
#pragma once

#include "contract/schedule/stepwise.h"
#include "path/tree.h"
#include "runtime/report.h"

namespace einfold {

// A job with all that is decided about it.
struct Schedule {
  Job job;
  Tree tree;
  Machine machine;
  Program program;
  bool budgeted = true;  // false for a forecast that ignores the budgets

  // With --strip-exponent, this is what runs, and `program` sums it up.
  std::shared_ptr<const Stepwise> stepwise{};
};

// The labels that are fixed to one value at a time in the whole tree, outermost first.
Labels sliced_labels(const Schedule& outline);

Usage planned_usage(const Schedule& schedule);
Report planned_report(std::shared_ptr<const Schedule> schedule);
// Of a report that planned_report() has made, or a run of its plan.
const Schedule& schedule_of(const Report& report);

std::string title_of(const Job& job);
// The keys "slices" and "largest_intermediate".
void add_slice_members(Json& report, const Expression& expression, const Tree& tree);

}  // namespace einfold
