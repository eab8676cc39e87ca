// Pieces with their homes -> a program: tiles each for good, lowers it, and sizes the memories.
#pragma once

#include "schedule/homes.h"
#include "schedule/program.h"

namespace einfold {

// Nothing if a stage does not fit, or would overwrite an operand that is still to be read.
std::optional<Program> assemble(const Job& job, const Machine& machine, const Housing& housing,
                                const std::vector<Group>& groups);

// One stage with no loops, on one device, whatever memory that takes.
Program assemble_untiled(const Job& job, const Machine& machine, const Piece& whole);

}  // namespace einfold
