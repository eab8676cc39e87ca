// The ranks search for a tree in parallel, each with a seed of its own, and all take the best.
#pragma once

#include "contract/schedule/planner.h"
#include "contract/spread/spread.h"
#include "ranks/group.h"

namespace einfold {

// Collective. `machine` is this rank's own.
Tree find_shared_tree(Group& group, const SpreadJob& job, const Machine& machine,
                      PlanRequest request);

// Rank 0's, on every rank.
std::vector<Sparsity> share_sparsities(Group& group, const std::vector<Sparsity>& own);

}  // namespace einfold
