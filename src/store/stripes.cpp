#include "store/stripes.h"

#include <algorithm>

#include "base/errors.h"

namespace einfold {
namespace {

struct StripeCutter {
  const Stripes& stripes;
  Index size;
  std::vector<GpuBox> boxes{};

  // The stripe that holds all of a box at `offset`, if one does.
  const Stripe* stripe_of(Index offset, const Reach& reach) const {
    const Index first = offset + (reach.low * size);
    const auto found = std::ranges::upper_bound(stripes, first, {}, &Stripe::end);
    if (found == stripes.end() || first < found->begin) fail_internal("a tile is in no stripe");
    return offset + ((reach.high + 1) * size) <= found->end ? &*found : nullptr;
  }

  // Cuts along the longest stride. Only an index that straddles two stripes is cut further.
  void cut(Index offset, Index position, Axes axes) {
    if (const Stripe* stripe = stripe_of(offset, reach_of(axes, &Axis::a))) {
      std::byte* memory = Storage{stripe->memory}.advanced(offset - stripe->begin).memory;
      boxes.push_back({stripe->device, memory, position, std::move(axes)});
      return;
    }
    const auto step_of = [](const Axis& axis) { return axis.extent > 1 ? std::abs(axis.a) : -1; };
    const auto longest = std::ranges::max_element(axes, {}, step_of);
    if (longest == axes.end() || step_of(*longest) <= 0)
      fail_internal("an element lies in two stripes");
    const Axis whole = *longest;
    longest->extent = 1;
    const Reach inner = reach_of(axes, &Axis::a);
    for (Index index = 0; index < whole.extent; index += longest->extent) {
      const Index start = offset + (index * whole.a * size);
      Index room = 0;
      if (const Stripe* stripe = stripe_of(start, inner)) {
        room = whole.a > 0 ? stripe->end - start - ((inner.high + 1) * size)
                           : start + (inner.low * size) - stripe->begin;
      }
      longest->extent = std::min(whole.extent - index, 1 + (room / (std::abs(whole.a) * size)));
      cut(start, position + (index * whole.c), axes);
    }
  }
};

}  // namespace

std::vector<GpuBox> boxes_on_gpus(const Storage& storage, Index byte_offset, const Axes& axes,
                                  Index element_bytes) {
  if (volume_of(axes) == 0) return {};
  if (storage.stripes == nullptr)
    return {{storage.device, storage.advanced(byte_offset).memory, 0, axes}};
  StripeCutter cutter{*storage.stripes, element_bytes};
  cutter.cut(storage.file_offset + byte_offset, 0, axes);
  return std::move(cutter.boxes);
}

}  // namespace einfold
