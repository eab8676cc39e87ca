// Sums, and products with little reuse, which memory traffic bounds. They need no workspace.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::cpu {

Routine make_row_product(const KernelSpec& spec);

}  // namespace einfold::cpu
