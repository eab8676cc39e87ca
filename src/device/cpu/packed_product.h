// Products of any strides: blocks that fit the cache are packed into matrices and multiplied.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::cpu {

inline constexpr Index least_packing_bytes = 2 * KiB;

Index packing_bytes(const KernelSpec& spec);
Routine make_packed_product(const KernelSpec& spec);

}  // namespace einfold::cpu
