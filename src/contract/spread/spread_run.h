// Runs a Spread. A worker thread runs each cell's program, while the calling thread delivers the
// previous cell's result and fetches the next cell's inputs.
#pragma once

#include "contract/checkpoint/rank_checkpoint.h"
#include "contract/spread/rank_plan.h"
#include "einfold/einfold.hpp"

namespace einfold {

struct SpreadOutcome {
  Figures figures;
  bool is_gpu_aware;
  Index exponent;  // with --strip-exponent
};

// Collective. `storages` are those of this rank's operands, and then of its output.
SpreadOutcome run_spread(Group& group, const RankPlan& plan, std::span<const Storage> storages,
                         const RunControl& control, RankCheckpoint* checkpoint);

}  // namespace einfold
