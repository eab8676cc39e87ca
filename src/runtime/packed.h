// A caller's symmetric and packed tensors, before they are opened.
#pragma once

#include "einfold/structure.hpp"
#include "runtime/tensors.h"

namespace einfold {

struct PackedData {
  Tensor data;
  Symmetry symmetry;  // by which it is packed. The tensor may promise more.
};

// The tensor that holds the elements: a packed tensor's data, or else the tensor itself.
const Tensor& data_of(const Tensor&& tensor) = delete;
inline const Tensor& data_of(const Tensor& tensor) {
  const PackedData* packed = packed_data_of(tensor);
  return packed != nullptr ? packed->data : tensor;
}

// A packed tensor with other data of the same shape.
Tensor with_data(Tensor packed, Tensor data);

// Throws unless the groups are of adjacent axes with equal extents, and do not overlap.
void check_axes(const Shape& shape, const Symmetry& symmetry, std::string_view owner);

// As Python writes it, such as "[(0, 1), (2, 3)]" or "'s8'".
std::string shown(const Symmetry& symmetry);

}  // namespace einfold
