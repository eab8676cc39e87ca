// Job -> Tree, Machine and Program: decides what the search is to minimise, and compiles its trees.
#pragma once

#include "contract/schedule/report.h"
#include "machine/discover.h"

namespace einfold {

struct PlanRequest {
  const Settings& settings;
  Demand demand;                      // the planner adds what follows from the job
  std::optional<Tree> tree;           // if it is given, and not to be searched for
  std::function<bool()> should_stop;  // polled during the search
  int ranks = 1;                      // that will share the work, which so takes less time
};

Schedule plan_job(Job job, PlanRequest brief);

}  // namespace einfold
