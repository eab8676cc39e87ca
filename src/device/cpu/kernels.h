// The CPU's kernels. make_routine() analyses a spec once; running the routine allocates nothing.
#pragma once

#include <functional>

#include "base/axes.h"

namespace einfold::cpu {

using Routine = std::function<void(const einfold_kernel_args&)>;

Routine make_routine(const KernelSpec& spec);
Index wanted_workspace(const KernelSpec& spec);

void copy_rows(const einfold_copy& copy);

}  // namespace einfold::cpu
