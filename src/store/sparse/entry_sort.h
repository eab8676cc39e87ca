// A stable radix sort of a sparse tensor's entries by their first word, which is not negative.
#pragma once

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>
#include <vector>

#include "base/sizes.h"

namespace einfold {

// A scatter to more places than this would miss the cache.
inline constexpr int most_digit_bits = 11;

// How far to shift numbers up to `largest`, to leave a digit of at most `bits`.
inline int digit_shift(Index largest, int bits) {
  return std::max(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(largest))) - bits, 0);
}

// Sorts by the leading digit of the range that the keys span, so that clusters cost no more passes.
template <class Entry>
void radix_sort(std::span<Entry> entries, std::span<Entry> spare) {
  constexpr Index few_entries = 24;
  const auto key = [](const Entry& entry) { return entry[0]; };
  const Index count = std::ssize(entries);
  if (count <= few_entries) {
    for (Index next = 1; next < count; ++next) {
      const Entry entry = entries[next];
      Index at = next;
      for (; at > 0 && entries[at - 1][0] > entry[0]; --at) entries[at] = entries[at - 1];
      entries[at] = entry;
    }
    return;
  }
  if (std::ranges::is_sorted(entries, {}, key)) return;
  const auto [low, high] = std::ranges::minmax(entries, {}, key);
  const int bits = std::min(digit_shift(count, 1), most_digit_bits);
  const int shift = digit_shift(high[0] - low[0], bits);
  const auto digit = [shift, least = low[0]](const Entry& entry) {
    return (entry[0] - least) >> shift;
  };
  std::vector<Index> ends(digit(high) + 1);
  for (const Entry& entry : entries) ++ends[digit(entry)];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), Index{0});
  for (const Entry& entry : entries) spare[ends[digit(entry)]++] = entry;
  std::ranges::copy(spare.first(count), entries.begin());
  for (Index i = 0, begin = 0; i < std::ssize(ends) && shift > 0; begin = ends[i++]) {
    if (ends[i] - begin > 1) radix_sort(entries.subspan(begin, ends[i] - begin), spare);
  }
}

}  // namespace einfold
