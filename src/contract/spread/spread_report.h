// A Spread and its ranks' figures -> the report of the call.
#pragma once

#include "contract/spread/rank_plan.h"

namespace einfold {

// Collective: the labels that are fixed to one value at a time in the whole tree.
Labels spread_sliced_labels(Group& group, const SpreadJob& job, const Spread& spread,
                            const RankPlan& plan);

struct SpreadFigures {
  RankFigures own;
  std::optional<double> seconds{};
  std::optional<bool> is_gpu_aware{};
  std::optional<double> exponent{};
};

// Collective.
Report spread_report(Group& group, const SpreadJob& job, const Spread& spread, const RankPlan& plan,
                     const Labels& sliced, SpreadFigures figures);

}  // namespace einfold
