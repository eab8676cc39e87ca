// What one thread does of a product of fibres, and the two methods by which it does so.
#pragma once

#include <algorithm>

#include "base/fibres.h"

namespace einfold::cpu {

// The number of the parent's first child.
inline Index start_of(const FibreProduct& product, Index parent) {
  if (product.starts == nullptr) return parent;
  const Index start = product.index_type == DType::int32
                          ? static_cast<const std::int32_t*>(product.starts)[parent]
                          : static_cast<const Index*>(product.starts)[parent];
  return start - product.origin;
}

// The offsets of the children, or of the parents, from number `first` on.
void find_offsets(const Addressing& addressing, DType index_type, Index first,
                  std::span<Index> offsets);

// A range of the parents, and of their children only those in a range.
struct FibrePart {
  FibreProduct product;
  Index first_parent = 0, end_parent = 0;
  Index first_child = 0, end_child = size_limit;

  Index start(Index parent) const {
    return std::clamp(start_of(product, parent), first_child, end_child);
  }
};

// Runs along one dense axis, and reads a and b where they are.
void multiply_fibre_rows(const FibrePart& part);

// Gathers each parent's children into the panels of a packed product.
void multiply_fibre_panels(const FibrePart& part);
bool fills_panels(const FibreProduct& product);
Index panel_bytes(const FibreProduct& product);  // the workspace that it wants

}  // namespace einfold::cpu
