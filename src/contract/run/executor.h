// Runs a program on its devices.
#pragma once

#include "contract/schedule/program.h"
#include "einfold/einfold.hpp"
#include "machine/machine.h"
#include "runtime/memory.h"
#include "runtime/usage.h"
#include "store/storage.h"

namespace einfold {

class Checkpoint;

// `storages` are the operands' and the output's. It returns, or throws, only when no device uses
// them any more. The figures are counted, but for the estimate.
Figures execute(const Program& program, const Machine& machine, std::vector<Storage> storages,
                const RunControl& control, Checkpoint* checkpoint = nullptr);

// Throws if the nest has more iterations than can be counted.
void check_iterations(const Tiling& tiling);

// For the arena of each of the program's devices.
BlockRequest arena_request(const Program& program, const Machine& machine);

}  // namespace einfold
