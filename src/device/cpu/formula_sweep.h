// The CPU's array kernel. It interprets a formula on blocks of positions that stay in the cache.
#pragma once

#include "base/formula.h"

namespace einfold::cpu {

void run_sweep(const formula::Sweep& sweep);

extern const einfold_array_table array_table;

}  // namespace einfold::cpu
