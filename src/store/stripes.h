// The parts of a tile that lie on each GPU.
#pragma once

#include "store/storage.h"

namespace einfold {

// A box of a tile, all in one GPU's memory. Its axes are the tile's, with smaller extents.
struct GpuBox {
  DeviceId device;
  std::byte* memory;  // of its first element; null in a dry run
  Index position;     // that element's offset in the tile, by the strides `c`
  Axes axes;
};

// The tile is at `byte_offset` of a storage on one GPU or striped over several, with strides `a`.
std::vector<GpuBox> boxes_on_gpus(const Storage& storage, Index byte_offset, const Axes& axes,
                                  Index element_bytes);

}  // namespace einfold
