// A long sum with a small result: threads take ranges of the terms, and their results are added.
#pragma once

#include "device/cpu/kernels.h"

namespace einfold::cpu {

// Whether splitting the sum pays, and the partial results fit in `workspace_bytes`.
bool splits_sum(const KernelSpec& spec, Index workspace_bytes);

Index split_sum_bytes(const KernelSpec& spec);
Routine make_split_sum(const KernelSpec& spec);

}  // namespace einfold::cpu
