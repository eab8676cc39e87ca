// The tile products of each element type.
#pragma once

#include "base/dtype.h"
#include "device/cpu/isa.h"

namespace einfold::cpu {

const TileKernels& tile_kernels(const Isa& isa, DType dtype);

}  // namespace einfold::cpu
