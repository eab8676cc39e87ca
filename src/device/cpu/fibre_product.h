// The CPU's product of fibres: its parts, which are dealt to threads.
#pragma once

#include "base/fibres.h"

namespace einfold::cpu {

void multiply_fibres(FibreProduct product);
Index wanted_workspace(FibreProduct product);

extern const einfold_fibre_table fibre_table;

}  // namespace einfold::cpu
