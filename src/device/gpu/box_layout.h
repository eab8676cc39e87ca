// The tiles of a box -> its parts for the warps, and its places in shared memory.
#pragma once

#include "base/axes.h"
#include "device/gpu/box_params.h"

namespace einfold::gpu {

// The product in boxes of one element, of `size` bytes. It has at most max_box_axes axes.
BoxedParams unit_boxes(const Axes& axes, int size);

// Fills in what follows from the tiles, the packing and the number of result buffers, except for
// the shares and the order of the boxes. Returns false if the kernel cannot hold such a box.
bool lay_out_box(BoxedParams& params, int size, bool is_complex);

// The numbers of the axes of tensor 0, 1 or 2, innermost first.
inline std::span<const std::uint8_t> axes_of(const BoxedParams& params, int tensor) {
  return {params.sides[tensor].order, params.sides[tensor].axis_count};
}

}  // namespace einfold::gpu
