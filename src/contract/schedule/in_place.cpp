#include "contract/schedule/in_place.h"

#include <algorithm>
#include <numeric>

namespace einfold {
namespace {

std::span<const Index> strides_of(const Value& value) {
  return value.home ? std::span<const Index>(value.home->strides) : std::span<const Index>{};
}

Index stride_of(const Value& value, Label label) {
  const auto found = std::ranges::find(value.labels, label);
  return found == value.labels.end() ? 0 : strides_of(value)[found - value.labels.begin()];
}

// Every address is low + i * stride + high, with low below the stride and high a multiple of some
// period. If that period leaves room for all i, the address tells i, in either value.
bool separates(const Value& read, const Value& written, Label label,
               std::span<const Index> extents) {
  const Index stride = stride_of(written, label);
  if (stride <= 0 || stride_of(read, label) != stride) return false;
  Index period = 0;
  for (const Value* value : {&read, &written}) {
    Index low = 0;
    for (const Label other : value->labels) {
      const Index step = stride_of(*value, other);
      if (other == label) continue;
      if (step < 0) return false;
      if (step < stride) {
        low += (extents[other] - 1) * step;
      } else {
        period = std::gcd(period, step);
      }
    }
    if (low >= stride) return false;
  }
  return period == 0 || period >= stride * extents[label];
}

// Consecutive axes of the overwritten tensor, fused into one.
struct FusedAxis {
  Index extent;
  Index stride;
};

}  // namespace

Labels separating_labels(const Value& read, const Value& written, std::span<const Index> extents) {
  Labels labels = written.labels;
  std::erase_if(labels, [&](Label label) { return !separates(read, written, label, extents); });
  return labels;
}

std::optional<std::vector<Index>> strides_inside(const Value& host, const Labels& labels,
                                                 const Labels& pinned,
                                                 std::span<const Index> extents) {
  std::vector<FusedAxis> rooms;
  for (const Label label : host.labels) {
    const FusedAxis axis{extents[label], stride_of(host, label)};
    if (axis.stride <= 0) return std::nullopt;
    if (has(pinned, label)) continue;
    if (!rooms.empty() && rooms.back().stride == axis.extent * axis.stride) {
      rooms.back() = {rooms.back().extent * axis.extent, axis.stride};
    } else {
      rooms.push_back(axis);
    }
  }
  std::vector<Index> strides;
  for (const Label label : labels) {
    if (has(pinned, label)) {
      strides.push_back(stride_of(host, label));
      continue;
    }
    const auto room = std::ranges::find_if(
        rooms, [&](const FusedAxis& other) { return other.extent >= extents[label]; });
    if (room == rooms.end()) return std::nullopt;
    room->extent /= extents[label];
    strides.push_back(room->extent * room->stride);
  }
  return strides;
}

}  // namespace einfold
