// The sizes of a pass's tiles, shared by the choice of a tile shape and the allocation of buffers.
#pragma once

#include "array/pass.h"

namespace einfold::arrays {

// The part of a window that a region touches, and where in it the region itself begins.
struct Cut {
  View view;
  Extents inset;
};
Cut cut_with_halo(const Window& window, Box region);

Index tile_elements(const Window& window, const Extents& block);

// The address on `worker` of the view's first element, if all of its elements are there.
std::optional<std::byte*> address_on(DeviceId worker, const View& view);

// The size of a buffer for one tile of a window. `parts` is 0 if the tile decides them.
Index slot_bytes(const Pass& pass, const Window& window, const Extents& block, DeviceId worker,
                 Index parts);

// The sum of that over the slab's buffered windows.
Index tile_bytes(const Pass& pass, const Slab& slab, const Tiling& tiling);

// The number of parallel parts into which a kernel splits a tile's reduced positions.
Index parts_of(const Pass& pass, const Extents& block, DeviceId worker);

// Shrinks the slab's block to the largest useful one whose buffers take `wanted_bytes` or less, or
// else to the smallest.
void fit_block(const Pass& pass, const Tiling& tiling, Index wanted_bytes, Slab& slab);

[[noreturn]] void reject_tile(const Extents& block, Index needed, const Tiling& tiling);

}  // namespace einfold::arrays
