// Runs a program on its devices.
#pragma once

#include "contract/schedule/program.h"
#include "einfold/einfold.hpp"
#include "machine/machine.h"
#include "runtime/memory.h"
#include "runtime/usage.h"
#include "store/storage.h"

namespace einfold {

class StageCheckpoint;

// `storages` holds the operands, then the output. No device still uses a storage when execute()
// returns or throws. All figures but `estimated_seconds` are counted during the run.
Figures execute(const Program& program, const Machine& machine, std::vector<Storage> storages,
                const RunControl& control, StageCheckpoint* checkpoint = nullptr);

// Throws if the nest has more iterations than can be counted.
void check_iterations(const Tiling& tiling);

// The allocation request for one device's arena.
BlockRequest arena_request(const Program& program, const Machine& machine, int device = 0);
BlockRequest arena_request(Index bytes, Index room);

}  // namespace einfold
