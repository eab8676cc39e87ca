// 64-bit size arithmetic, checked where the inputs come from outside.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace einfold {

using Index = std::int64_t;

inline constexpr Index KiB = Index{1} << 10;
inline constexpr Index MiB = Index{1} << 20;
inline constexpr Index GiB = Index{1} << 30;

// No count of bytes or iterations exceeds this, so that the sum of two cannot overflow.
inline constexpr Index size_limit = Index{1} << 61;

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index unit) { return ceil_div(value, unit) * unit; }
constexpr Index round_down(Index value, Index unit) { return value / unit * unit; }

template <class Range>
constexpr int count_of(const Range& range) {
  return static_cast<int>(range.size());
}

// Where the share `part` of `parts` begins when `total` items are dealt evenly.
constexpr Index share_begin(Index total, Index parts, Index part) {
  return (total / parts * part) + (total % parts * part / parts);
}

// The product of the extents and `unit`. Throws, naming `what`, for a negative extent or a product
// past size_limit.
Index checked_volume(std::span<const Index> shape, Index unit, std::string_view what);

std::vector<Index> c_order_strides(std::span<const Index> shape);

// The offsets of a strided tensor's lowest and highest elements.
struct Reach {
  Index low = 0;
  Index high = 0;

  void extend(Index extent, Index stride) { (stride < 0 ? low : high) += (extent - 1) * stride; }
};

}  // namespace einfold
