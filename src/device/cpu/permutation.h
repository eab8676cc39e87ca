// Copies that change the order of the elements but not their type.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::cpu {

// Whether `spec` keeps the type, and has no long rows that could be copied whole.
bool is_permutation(const KernelSpec& spec);

Routine make_permutation(const KernelSpec& spec);

}  // namespace einfold::cpu
