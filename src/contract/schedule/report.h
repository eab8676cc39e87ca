// A program -> its planned figures, and their JSON and text.
#pragma once

#include "contract/schedule/stepwise.h"
#include "einfold/report.hpp"
#include "path/tree.h"

namespace einfold {

using Schedule = Report::Outline;

struct Report::Outline {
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

Report planned_report(std::shared_ptr<const Schedule> outline);

}  // namespace einfold
