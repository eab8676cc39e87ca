// Which operations of a stage without loops may run at the same time.
#pragma once

#include "base/span.h"
#include "contract/schedule/program.h"

namespace einfold {

// The bytes of the arena that one operation uses: its three tensors, and its workspace.
using ArenaUse = std::array<Span, 4>;

// For each operation, the earlier operations to wait for. Transitively, all uses of the same arena
// bytes are ordered. Storages are not tracked, since only the last operation writes a storage.
std::vector<std::vector<int>> predecessors_in(std::span<const ArenaUse> operations);
std::vector<std::vector<int>> predecessors_in(const Stage& stage);

}  // namespace einfold
