// The CPU's array kernel. It interprets a formula on blocks of positions that stay in the cache.
#pragma once

#include "device/cpu/formula_lanes.h"

namespace einfold::cpu {

void run_sweep(const formula::Sweep& sweep);

// The same in two steps, for a caller that keeps the program. run_lanes() reads only the sweep's
// axes and threads, and the addresses and strides of its operands.
bool folds_rows(const formula::Sweep& sweep);
void run_lanes(const LaneProgram& program, const formula::Sweep& sweep);

extern const einfold_array_table array_table;

}  // namespace einfold::cpu
