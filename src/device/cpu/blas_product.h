// Products that BLAS can do on the data as it lies.
#pragma once

#include "base/gemm_form.h"
#include "device/cpu/kernels.h"

namespace einfold::cpu {

Routine make_blas_product(const KernelSpec& spec, GemmForm form);

}  // namespace einfold::cpu
