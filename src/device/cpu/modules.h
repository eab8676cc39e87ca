// Users' kernels in shared libraries.
#pragma once

#include "base/module_table.h"

namespace einfold::cpu {

// Its launches need no queue, and are done on return.
extern const einfold_module_table module_table;

}  // namespace einfold::cpu
