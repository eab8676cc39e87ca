// A product whose three matrices fit the first-level cache whole. It moves single elements, since
// the packed product's tables of wider moves would take longer to make than the product itself.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::cpu {

bool is_tiny_product(DType dtype, Index batch, Index m, Index n, Index k);

Routine make_tiny_product(const KernelSpec& spec);

}  // namespace einfold::cpu
