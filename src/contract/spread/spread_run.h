// Runs a Spread. A worker thread runs each cell's program, while the calling thread delivers the
// previous cell's result and fetches the next cell's inputs.
#pragma once

#include "contract/spread/rank_checkpoint.h"
#include "contract/spread/rank_plan.h"
#include "einfold/einfold.hpp"

namespace einfold {

struct SpreadRequest {
  const SpreadJob& job;
  const Spread& spread;
  const RankPlan& plan;
  std::span<const Storage> storages;  // of this rank's operands, then its output
  const RunControl& control;

  RankCheckpoint* checkpoint = nullptr;
  std::optional<RankState> resumed{};
};

struct SpreadOutcome {
  Figures figures;
  bool is_gpu_aware;
  Index exponent;  // with --strip-exponent
};

// Collective.
SpreadOutcome run_spread(Group& group, const SpreadRequest& request);

}  // namespace einfold
