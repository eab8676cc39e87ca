// Runs a program on its devices.
#pragma once

#include "einfold/einfold.hpp"
#include "machine/machine.h"
#include "schedule/program.h"
#include "store/storage.h"

namespace einfold {

// `storages` are the operands' and the output's. It returns, or throws, only when no device uses
// them any more. The report has the counted figures alone.
Report execute(const Program& program, const Machine& machine, std::vector<Storage> storages,
               const RunControl& control);

// The largest arena that a run may take over from an earlier one.
Index arena_allowance(const Program& program, const Machine& machine);

}  // namespace einfold
