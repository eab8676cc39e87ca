// Cuts a sum or a product into boxes of contiguous rows. An operand that has no such rows is
// permuted, a box at a time, into a buffer that has.
#pragma once

#include <optional>

#include "device/cpu/block_copy.h"
#include "device/cpu/boxes.h"

namespace einfold::cpu {

// The size of each of the three buffers: for a, for b and for the sums.
inline constexpr Index row_buffer_bytes = 16 * KiB;

struct RowPlan {
  explicit RowPlan(const KernelSpec& spec);

  // For one shape of the kept axes and one of the summed.
  struct Step {
    std::optional<BlockCopy> stage_a, stage_b;
    std::vector<Rows::Start> starts;
    Index length = 0;
    Index terms = 0;  // added to each sum, one after another
  };

  // For one shape of the kept axes.
  struct Results {
    // Copies between c and the sums. Both are absent if nothing is summed and c's rows are dense.
    std::optional<BlockCopy> read, write;
    Index count = 0;
    std::vector<Step> steps;
  };

  bool swapped = false;
  RowFunction multiply = nullptr;
  Boxes kept, summed;
  std::vector<Results> results;
};

}  // namespace einfold::cpu
