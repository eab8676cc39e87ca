// Job -> Tree, Machine and Program: decides what the search is to minimise, and compiles its trees.
#pragma once

#include "contract/schedule/report.h"
#include "machine/discover.h"

namespace einfold {

// Up to this many operands the quick tree is optimal in flops, and blocks serve better than slices.
inline constexpr int few_operands = 8;

struct PlanRequest {
  const Settings& settings;
  Demand demand;                      // the planner fills in `small` and `operand_gpu`
  std::optional<Tree> tree;           // a given tree, which replaces the search
  std::function<bool()> should_stop;  // polled during the search
  int ranks = 1;                      // ranks that will share the work; shortens the search
};

Schedule plan_job(Job job, PlanRequest request);

}  // namespace einfold
