#include "contract/schedule/arena.h"

#include <algorithm>

namespace einfold {

std::optional<Index> ArenaLayout::place(Index bytes, Index alignment, int first, int last) {
  Index offset = 0;
  for (const Allocation& allocation : allocations_) {
    if (allocation.last < first || allocation.first > last) continue;
    if (offset + bytes <= allocation.begin) break;
    offset = std::max(offset, round_up(allocation.end, alignment));
  }
  if (offset + bytes > capacity_) return std::nullopt;
  allocations_.insert(std::ranges::upper_bound(allocations_, offset, {}, &Allocation::begin),
                      {offset, offset + bytes, first, last});
  size_ = std::max(size_, offset + bytes);
  return offset;
}

}  // namespace einfold
