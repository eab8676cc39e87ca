#include "contract/schedule/arena.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace einfold {

ArenaLayout::ArenaLayout(int times) : nodes_(2 * std::bit_ceil(static_cast<size_t>(times))) {}

void ArenaLayout::add(Ranges& ranges, Range range) {
  const auto first = std::ranges::lower_bound(ranges, range.begin, {}, &Range::end);
  const auto end = std::ranges::upper_bound(first, ranges.end(), range.end, {}, &Range::begin);
  if (first == end) {
    ranges.insert(first, range);
    return;
  }
  *first = {std::min(range.begin, first->begin), std::max(range.end, std::prev(end)->end)};
  ranges.erase(first + 1, end);
}

template <class Visit>
void ArenaLayout::for_each_node(int first, int last, const Visit& visit) {
  const size_t leaves = nodes_.size() / 2;
  for (size_t low = leaves + first, high = leaves + last + 1; low < high; low /= 2, high /= 2) {
    if (low % 2 == 1) visit(nodes_[low++], true);
    if (high % 2 == 1) visit(nodes_[--high], true);
  }
  for (size_t low = (leaves + first) / 2, high = (leaves + last) / 2; low > 0;
       low /= 2, high /= 2) {
    visit(nodes_[low], false);
    if (high != low) visit(nodes_[high], false);
  }
}

std::optional<Index> ArenaLayout::place(Index bytes, Index alignment, int first, int last,
                                        Index capacity) {
  taken_.clear();
  for_each_node(first, last, [&](const Node& node, bool is_part) {
    const Ranges& ranges = is_part ? node.with_descendants : node.own;
    if (!ranges.empty()) taken_.push_back(&ranges);
  });
  Index offset = 0;
  for (Index tried = -1; std::exchange(tried, offset) != offset;) {
    for (const Ranges* ranges : taken_) {
      auto range = std::ranges::upper_bound(*ranges, offset, {}, &Range::end);
      for (; range != ranges->end() && range->begin < offset + bytes; ++range) {
        offset = std::max(offset, round_up(range->end, alignment));
      }
    }
  }
  if (offset + bytes > capacity) return std::nullopt;
  for_each_node(first, last, [&](Node& node, bool is_part) {
    add(node.with_descendants, {offset, offset + bytes});
    if (is_part) add(node.own, {offset, offset + bytes});
  });
  size_ = std::max(size_, offset + bytes);
  return offset;
}

}  // namespace einfold
