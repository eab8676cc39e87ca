// Sums and products of float16 and bfloat16, as a GPU does them and within the same limits.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::sim {

cpu::Routine make_short_routine(const KernelSpec& spec);

}  // namespace einfold::sim
