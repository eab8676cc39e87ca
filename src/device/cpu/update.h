// The kernels that change elements one by one: EINFOLD_CONJUGATE and EINFOLD_UPDATE.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::cpu {

// Both tensors must have one type.
Routine make_conjugate(const KernelSpec& spec);
Routine make_update(const KernelSpec& spec);

}  // namespace einfold::cpu
