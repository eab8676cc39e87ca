// Cuts a sum or a product into boxes of contiguous rows. An operand that has no such rows is
// permuted, a box at a time, into a buffer that has.
#pragma once

#include <optional>

#include "device/cpu/boxes.h"
#include "device/cpu/mover.h"

namespace einfold::cpu {

// Of each of the buffers for a, b and the sums.
inline constexpr Index row_buffer_bytes = 16 * KiB;

struct RowPlan {
  explicit RowPlan(const KernelSpec& spec);

  // For one shape of the kept axes and one of the summed.
  struct Step {
    std::optional<Mover> stage_a, stage_b;
    std::vector<Rows::Start> starts;
    Index length = 0;
    Index terms = 0;  // added to each sum, one after another
  };

  // For one shape of the kept axes.
  struct Results {
    // Between c and the sums. There are none if nothing is summed and c has the rows itself.
    std::optional<Mover> read, write;
    Index count = 0;
    std::vector<Step> steps;
  };

  bool swapped = false;
  RowFunction multiply = nullptr;
  Boxes kept, summed;
  std::vector<Results> results;
};

}  // namespace einfold::cpu
