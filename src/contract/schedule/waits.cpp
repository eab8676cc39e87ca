#include "contract/schedule/waits.h"

#include <algorithm>

namespace einfold {
namespace {

// The wait that `waiter` needs for `other`, if one writes memory that the other touches.
std::optional<Wait> hazard(const Stage& stage, const Op& waiter, int other) {
  const Op& op = stage.ops[other];
  std::optional<Wait> wait;
  waiter.for_each_access([&](const Access& mine, bool i_write) {
    if (mine.buffer == no_buffer) return;
    op.for_each_access([&](const Access& theirs, bool they_write) {
      if (theirs.buffer == no_buffer || (!i_write && !they_write)) return;
      const Buffer& first = stage.buffers[mine.buffer];
      const Buffer& second = stage.buffers[theirs.buffer];
      if (first.end() <= second.offset || second.end() <= first.offset) return;
      // Slots separate uses of the same buffer, but not of two buffers that share memory.
      wait = mine.buffer != theirs.buffer || wait ? Wait{other} : Wait{other, mine.buffer};
    });
  });
  return wait;
}

}  // namespace

void derive_waits(Stage& stage) {
  std::array<std::vector<int>, queue_count> members;
  for (int i = 0; i < count_of(stage.ops); ++i) {
    members[static_cast<size_t>(stage.ops[i].queue)].push_back(i);
  }
  for (const std::vector<int>& waiters : members) {
    for (const std::vector<int>& others : members) {
      if (&waiters == &others) continue;
      // Queues run in order, so a wait for an operation covers the earlier ones of its queue.
      int covered = -1;
      for (const int index : waiters) {
        Op& waiter = stage.ops[index];
        for (auto other = others.rbegin(); other != others.rend() && *other > covered; ++other) {
          // What runs once, before the loops, has no earlier iteration to wait for.
          if (*other > index && waiter.depth == 0) continue;
          const std::optional<Wait> wait = hazard(stage, waiter, *other);
          if (!wait) continue;
          waiter.waits.push_back(*wait);
          if (*other < index) covered = *other;
        }
      }
    }
  }
}

}  // namespace einfold
