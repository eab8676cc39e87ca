// Products that BLAS can do on the data as it lies.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::cpu {

Routine make_blas_product(const KernelSpec& spec);

}  // namespace einfold::cpu
