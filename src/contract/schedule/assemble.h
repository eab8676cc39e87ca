// Builds a program from pieces with homes: picks the final tilings, lowers, and sizes the memories.
#pragma once

#include "contract/schedule/homes.h"
#include "contract/schedule/program.h"

namespace einfold {

// Nothing if a stage does not fit, or would overwrite an operand that is still to be read.
// `kept_slices` are for the first stage.
std::optional<Program> assemble(const CutRequest& request, const Homes& homes,
                                const std::vector<StepGroup>& groups, const Labels& kept_slices);

// Lowers a checkpoint's choices, whatever the machine's rates. The caller checks the budgets.
// Nothing if operands now lie where they need more buffers than fit, or the devices differ.
std::optional<Program> reassemble(const Job& job, Machine machine, const ProgramChoices& choices);

// One stage with no loops but those over the slices, whatever memory that takes. A stage that
// takes more than `max_bytes` gets its cost but no operations.
Program assemble_untiled(const Job& job, const Machine& machine, const Piece& whole,
                         const Labels& kept_slices, Index max_bytes);

}  // namespace einfold
