// The sizes of a pass's tiles, shared by the choice of a tile shape and the allocation of buffers.
#pragma once

#include "array/pass.h"

namespace einfold::arrays {

inline constexpr Index slot_alignment = 256;

Index tile_elements(const Window& window, const Extents& block);
bool is_held(const Window& window, DeviceId worker);

// What a window needs in a buffer for one tile, or 0 if all the workers can address it.
Index slot_bytes(const Pass& pass, const Window& window, const Extents& block,
                 std::span<const DeviceId> workers);

[[noreturn]] void reject_tile(const Extents& block, Index needed, DeviceId worker,
                              const Context& context);

}  // namespace einfold::arrays
