// Axes -> the index spaces that kernels walk.
#pragma once

#include "base/axes.h"
#include "device/gpu/params.h"

namespace einfold::gpu {

// What a kernel multiplies by, to divide by this extent.
std::uint32_t magic_of(Index extent);

// Appends spaces to one kernel's digits.
class SpaceWriter {
 public:
  explicit SpaceWriter(Digits& digits) : digits_(digits) {}

  Space add(const Axes& axes);

  // A plane whose tiles have `tile` positions. If the tensors agree on the order, or `source` is
  // null, y is empty. Otherwise a tile runs `target_run` positions along the target.
  Plane add_plane(Axes axes, StrideOf target, StrideOf source, Index tile, Index target_run);

 private:
  Digits& digits_;
  int used_ = 0;
};

// Whether, of these axes, the one that is innermost in `tensor` has a unit stride there.
bool has_unit_stride(const Axes& axes, StrideOf tensor);

// How many elements of `tensor` are contiguous when the axes are walked in their order.
Index contiguous_run(const Axes& axes, StrideOf tensor);

// Replaces c's strides by dense ones in the same order.
void make_result_dense(Groups& groups);

Axes with_operands_swapped(Axes axes);

}  // namespace einfold::gpu
