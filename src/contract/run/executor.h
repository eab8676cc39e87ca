// Runs a program on its devices.
#pragma once

#include "contract/schedule/program.h"
#include "einfold/einfold.hpp"
#include "machine/machine.h"
#include "store/storage.h"

namespace einfold {

class Checkpoint;

// `storages` are the operands' and the output's. It returns, or throws, only when no device uses
// them any more. The report has the counted figures alone.
Report execute(const Program& program, const Machine& machine, std::vector<Storage> storages,
               const RunControl& control, Checkpoint* checkpoint = nullptr);

// Waits for the caller's earlier work in `stream`, if there is one.
void await_stream(std::span<const Storage> storages, void* stream);

// Throws if the nest has more iterations than can be counted.
void check_iterations(const Tiling& tiling);

// The largest arena that a run may take over from an earlier one.
Index arena_allowance(const Program& program, const Machine& machine);

}  // namespace einfold
