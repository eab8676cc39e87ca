// A program -> its planned figures, and their JSON and text.
#pragma once

#include "einfold/report.hpp"
#include "path/tree.h"
#include "schedule/program.h"

namespace einfold {

struct Report::Outline {
  Job job;
  Tree tree;
  Machine machine;
  Program program;
  bool budgeted = true;  // false for a forecast that ignores the budgets
};

Report planned_report(std::shared_ptr<const Report::Outline> outline);

}  // namespace einfold
