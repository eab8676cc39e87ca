// Names what a program keeps in each memory.
#pragma once

#include "base/buffer_list.h"
#include "contract/schedule/program.h"

namespace einfold {

// Lists what is stored in `memory`, including the tile buffers of the stage with the largest arena.
std::vector<NamedBuffer> buffers_in(Tier memory, const Job& job, const Program& program);

}  // namespace einfold
