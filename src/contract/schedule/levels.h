// The product along fibres that each level of a chain's operation runs.
#pragma once

#include "base/fibres.h"
#include "contract/schedule/program.h"

namespace einfold {

// The sparse labels by which a tensor is addressed, and their strides in it.
struct SparseStrides {
  std::vector<int> labels{};
  std::vector<Index> strides{};

  // A kernel takes only so many coordinates. For more, it is given each fibre's offset.
  bool needs_offsets() const { return count_of(labels) > max_coordinates; }
};

struct LevelProduct {
  FibreProduct product{};  // for the largest chunk, without addresses or indices
  SparseStrides in_factor{};
  SparseStrides in_result{};  // only for the last level
};

// For tiles of these extents, one for each dimension.
std::vector<LevelProduct> level_products(const Op& op, std::span<const Index> extents, int threads,
                                         bool allow_tf32);

}  // namespace einfold
