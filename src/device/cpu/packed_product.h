// Products of any strides: blocks that fit the cache are permuted into panels and multiplied.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::cpu {

Index packing_bytes(KernelSpec spec);
Routine make_packed_product(const KernelSpec& spec);

}  // namespace einfold::cpu
