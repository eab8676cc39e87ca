// Names what a program keeps in each memory.
#pragma once

#include "base/buffer_list.h"
#include "contract/schedule/program.h"

namespace einfold {

// Lists what is stored in `memory`, with the tile buffers of the stage that needs the most.
std::vector<NamedBuffer> buffers_in(Rest memory, const Job& job, const Program& program);

}  // namespace einfold
