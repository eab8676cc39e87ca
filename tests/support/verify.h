// An independent check of a program: order, bounds, reads of unwritten memory, and budgets.
#pragma once

#include <string>

#include "contract/schedule/program.h"

namespace einfold {

// Describes the first fault found, if any. Follows each device for up to `max_iterations` of each
// stage, and shares no logic with the passes that place buffers and derive waits.
std::optional<std::string> verify(const Program& program, const Job& job, const Machine& machine,
                                  Index max_iterations = 4096);

}  // namespace einfold
