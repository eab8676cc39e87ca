// Which operations of a stage without loops may run at the same time.
#pragma once

#include "contract/schedule/program.h"

namespace einfold {

// For each operation, the earlier operations to wait for. Transitively, all uses of the same arena
// bytes are ordered. Storages are not tracked, since only the last operation writes a storage.
std::vector<std::vector<int>> predecessors_in(const Stage& stage);

}  // namespace einfold
