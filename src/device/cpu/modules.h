// Users' kernels in shared libraries.
#pragma once

#include "base/module_table.h"

namespace einfold::cpu {

// The CPU's launches need no queue, and have finished when they return.
extern const einfold_module_table module_table;

}  // namespace einfold::cpu
