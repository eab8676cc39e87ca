#include "contract/schedule/arena.h"

#include <algorithm>

namespace einfold {

std::optional<Index> ArenaLayout::place(Index bytes, Index alignment, int first, int last) {
  Index offset = 0;
  for (const Tenant& tenant : tenants_) {
    if (tenant.last < first || tenant.first > last) continue;
    if (offset + bytes <= tenant.begin) break;
    offset = std::max(offset, round_up(tenant.end, alignment));
  }
  if (offset + bytes > capacity_) return std::nullopt;
  tenants_.insert(std::ranges::upper_bound(tenants_, offset, {}, &Tenant::begin),
                  {offset, offset + bytes, first, last});
  size_ = std::max(size_, offset + bytes);
  return offset;
}

}  // namespace einfold
