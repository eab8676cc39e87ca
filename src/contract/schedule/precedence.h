// Which operations of a stage without loops may run at the same time.
#pragma once

#include "base/span.h"
#include "contract/schedule/program.h"

namespace einfold {

// The bytes of the arena that one operation uses: the two tensors that it reads, the one that it
// writes, and its workspace.
using ArenaUse = std::array<Span, 4>;

// For each operation, the earlier operations to wait for. Transitively, each write is ordered with
// all other uses of its bytes. In a stage only the last operation writes a storage, so those are
// not tracked.
std::vector<std::vector<int>> predecessors_in(std::span<const ArenaUse> operations);
std::vector<std::vector<int>> predecessors_in(const Stage& stage);

}  // namespace einfold
