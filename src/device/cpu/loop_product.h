// Sums and products as plain loops: for work with little reuse, which memory traffic bounds.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::cpu {

Routine make_loop_product(const KernelSpec& spec);

}  // namespace einfold::cpu
