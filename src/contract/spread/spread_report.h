// Builds a call's report from a Spread and its ranks' figures.
#pragma once

#include "contract/spread/rank_plan.h"

namespace einfold {

// Collective: the labels that are fixed to one value at a time in the whole tree.
Labels spread_sliced_labels(Group& group, const RankPlan& plan);

// Collective. `is_gpu_aware` (MPI accepts GPU addresses) is known only after a run.
Report spread_report(Group& group, const RankPlan& plan, const Labels& sliced, const Usage& own,
                     std::optional<bool> is_gpu_aware = {});

}  // namespace einfold
