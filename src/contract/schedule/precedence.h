// Which operations of a stage without loops may run at the same time.
#pragma once

#include "contract/schedule/program.h"

namespace einfold {

// For each operation, the earlier ones to wait for. Transitively these cover all operations on the
// same part of the arena. Storages are not tracked, since only the last operation writes one.
std::vector<std::vector<int>> predecessors_in(const Stage& stage);

}  // namespace einfold
