#include "array/slabs.h"

#include <algorithm>

#include "array/tiles.h"

namespace einfold::arrays {
namespace {

// A slab with less than this fraction of the positions is not worth more launches.
constexpr Index least_recut_fraction = 64;

// Against this many times their bytes over the host links, it matters little where stripes are.
constexpr Index most_streamed_ratio = 64;

const Stripes* stripes_of(const Window& window) {
  return window.view.base && !window.is_folded ? window.view.base->storage.stripes : nullptr;
}

// The largest striped window. A written one counts twice, so that results are rarely sent.
const Window* leader_of(const Pass& pass, std::span<const DeviceId> devices) {
  const Window* leader = nullptr;
  Index heaviest = 0;
  Index striped = 0;
  Index on_first = 0;
  Index elsewhere = 0;
  const auto is_in_use = [&](const Stripe& stripe) {
    return stripe.device.is_cpu() || std::ranges::count(devices, stripe.device) > 0;
  };
  for (const Window& window : pass.windows) {
    if (!window.view.base || window.is_folded) continue;
    const Index bytes = tile_elements(window, pass.region.extents) * size_of(window.view.dtype);
    const Stripes* stripes = stripes_of(window);
    if (stripes == nullptr || !std::ranges::all_of(*stripes, is_in_use)) {
      (window.view.base->storage.device == devices.front() ? on_first : elsewhere) += bytes;
      continue;
    }
    striped += bytes;
    if (const Index weight = window.is_written ? 2 * bytes : bytes; weight > heaviest) {
      heaviest = weight;
      leader = &window;
    }
  }
  return striped >= std::max(on_first, elsewhere / most_streamed_ratio) ? leader : nullptr;
}

class SlabCutter {
 public:
  SlabCutter(const Pass& pass, const Window& leader, Tiling& tiling)
      : pass_(pass), leader_(leader), tiling_(tiling) {}

  // The axis of the leader's longest stride, or -1 if the region has only one of its elements.
  int slowest_axis(const Box& region) const {
    for (const int axis : leader_.view.storage_order()) {
      if (leader_.view.strides[axis] != 0 && region.extents[axis] > 1) return axis;
    }
    return -1;
  }

  void cut(const Box& region) {
    const int axis = slowest_axis(region);
    if (axis < 0) return tiling_.slabs.push_back(slab_at(region));
    const std::vector<Index> cuts = cuts_along(region, axis);
    bool may_extend = false;
    for (size_t i = 1; i < cuts.size(); ++i) {
      Box part = region;
      part.origin[axis] += cuts[i - 1];
      part.extents[axis] = cuts[i] - cuts[i - 1];
      if (part.extents[axis] == 1 && is_worth_recutting(part)) {
        cut(part);
        may_extend = false;
        continue;
      }
      Slab slab = slab_at(part);
      Slab* last = may_extend ? &tiling_.slabs.back() : nullptr;
      if (last != nullptr && last->worker == slab.worker && last->buffered == slab.buffered) {
        last->region.extents[axis] += part.extents[axis];
      } else {
        tiling_.slabs.push_back(std::move(slab));
      }
      may_extend = true;
    }
  }

 private:
  // As for one of a few fields in one array. Partial results and given tiles need a regular grid.
  bool is_worth_recutting(const Box& part) const {
    if (pass_.reduced != 0 || !pass_.block.empty()) return false;
    return part.volume() >= pass_.region.volume() / least_recut_fraction &&
           !address_on(holder_of(part), leader_.view.cut(part));
  }

  // Each index at which a window's first or last byte enters another stripe, and both ends.
  std::vector<Index> cuts_along(const Box& region, int axis) const {
    const Index extent = region.extents[axis];
    const Index unit = pass_.block.empty() ? 1 : pass_.block[axis];
    std::vector<Index> cuts{0, extent};
    Box first = region;
    first.extents[axis] = 1;
    for (Window window : pass_.windows) {
      const Stripes* stripes = stripes_of(window);
      const Index step = window.view.strides[axis] * size_of(window.view.dtype);
      if (stripes == nullptr || step == 0) continue;
      const Index halo = window.halo.empty() ? 0 : std::exchange(window.halo[axis], 0);
      const Span span = cut_with_halo(window, first).view.span();
      const Index margin = halo * std::abs(step);
      for (const Stripe& stripe : std::span(*stripes).subspan(1)) {
        for (const Index byte : {span.begin - margin, span.end - 1 + margin}) {
          const Index distance = step > 0 ? stripe.begin - byte : byte - stripe.begin + 1;
          const Index index = ceil_div(std::max<Index>(distance, 0), std::abs(step));
          if (index >= extent) continue;
          cuts.push_back(round_down(index, unit));
          cuts.push_back(std::min(round_up(index, unit), extent));
        }
      }
    }
    std::ranges::sort(cuts);
    cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());
    return cuts;
  }

  // The last GPU also streams any stripe that is on the host.
  DeviceId holder_of(const Box& region) const {
    const Span span = leader_.view.cut(region).span();
    const Index middle = span.begin + (span.size() / 2);
    const auto stripe = std::ranges::upper_bound(*stripes_of(leader_), middle, {}, &Stripe::end);
    return (stripe->device.is_cpu() ? std::prev(stripe) : stripe)->device;
  }

  Slab slab_at(const Box& region) {
    const DeviceId holder = holder_of(region);
    std::vector<DeviceId>& workers = tiling_.workers;
    Slab slab{.region = region,
              .worker = static_cast<int>(std::ranges::find(workers, holder) - workers.begin())};
    if (slab.worker == count_of(workers)) workers.push_back(holder);
    for (int i = 0; i < count_of(pass_.windows); ++i) {
      const Window& window = pass_.windows[i];
      slab.buffered[i] = window.is_folded || window.is_delayed ||
                         !address_on(holder, cut_with_halo(window, region).view);
    }
    return slab;
  }

  const Pass& pass_;
  const Window& leader_;
  Tiling& tiling_;
};

}  // namespace

bool cut_along_stripes(const Pass& pass, const Context& context, Tiling& tiling) {
  if (pass.on_host || std::ranges::none_of(pass.windows, stripes_of)) return false;
  const Window* leader = leader_of(pass, context.machine.devices);
  if (leader == nullptr) return false;
  SlabCutter cutter(pass, *leader, tiling);
  tiling.axis = cutter.slowest_axis(pass.region);
  cutter.cut(pass.region);
  return true;
}

}  // namespace einfold::arrays
