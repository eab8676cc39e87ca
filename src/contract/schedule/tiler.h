// Searches for the loops, their order and their blocks with which a piece fits and runs fastest.
#pragma once

#include <limits>
#include <optional>
#include <span>

#include "contract/schedule/cost.h"

namespace einfold {

struct Tiled {
  Tiling tiling;
  Cost cost;
};

struct TilerEffort {
  // Tilings of similar pieces, to start from. Loops that do not apply to this piece are dropped.
  std::span<const Tiling> hints{};
  bool hints_only = false;

  // A tiling with a higher score is of no use to the caller.
  double worst_score = std::numeric_limits<double>::infinity();

  // This search's part of the effort that one job may spend on improving tilings that fit.
  double share = 1;

  // Whether the search may end without a tiling once the deadline has passed.
  bool is_optional = false;
};

// Nothing if no tiling fits. After the deadline, the first tiling that fits is taken.
std::optional<Tiled> find_tiling(const Problem& problem, const TilerEffort& effort,
                                 const Deadline& deadline);

}  // namespace einfold
