#include "array/tiles.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/formula.h"

namespace einfold::arrays {
namespace {

// Larger tiles only lengthen the time in which the first comes in and the last goes out.
constexpr Index least_useful_bytes = 8 * MiB;
constexpr Index most_useful_bytes = 128 * MiB;
constexpr Index wanted_tiles = 32;

// The CPU finishes a tile before it looks for Ctrl-C.
constexpr Index most_cpu_positions = Index{1} << 26;

constexpr Index slot_alignment = 256;

// What starting a row costs, in bytes that could have been moved instead.
constexpr double file_row_cost = 8192;
constexpr double memory_row_cost = 256;

Index extent_in(const Window& window, const Extents& block, int axis) {
  if (window.view.strides[axis] == 0) return 1;
  const Index halo = window.halo.empty() ? 0 : window.halo[axis];
  return std::min(block[axis] + (2 * halo), window.view.shape[axis]);
}

Index row_elements(const Window& window, const Extents& block) {
  Index row = 1;
  for (Index before = 0; before != row;) {
    before = row;
    for (int axis = 0; axis < count_of(block); ++axis) {
      if (std::abs(window.view.strides[axis]) == row) row *= extent_in(window, block, axis);
    }
  }
  return row;
}

struct Load {
  Index bytes = 0;
  double cost = 0;  // for each position
};

Load load_of(const Pass& pass, const Slab& slab, const Extents& block, const Tiling& tiling) {
  Load load;
  for (int i = 0; i < count_of(pass.windows); ++i) {
    if (!slab.buffered[i]) continue;
    const Window& window = pass.windows[i];
    const Index bytes = slot_bytes(pass, window, block, tiling.workers[0], tiling.parts);
    const auto elements = static_cast<double>(tile_elements(window, block));
    const Storage& storage = window.view.base->storage;
    const bool is_quick = storage.in_host_memory() || storage.stripes != nullptr;
    const double row_cost = is_quick ? memory_row_cost : file_row_cost;
    load.bytes += bytes;
    load.cost += static_cast<double>(bytes) +
                 (row_cost * elements / static_cast<double>(row_elements(window, block)));
  }
  load.cost /= static_cast<double>(volume(block));
  return load;
}

Index reduced_volume(const Pass& pass, const Extents& block) {
  Index positions = 1;
  for (int axis = 0; axis < count_of(block); ++axis) {
    if (has_axis(pass.reduced, axis)) positions *= block[axis];
  }
  return positions;
}

}  // namespace

Index tile_elements(const Window& window, const Extents& block) {
  Index elements = 1;
  for (int axis = 0; axis < count_of(block); ++axis) elements *= extent_in(window, block, axis);
  return elements;
}

Cut cut_with_halo(const Window& window, Box region) {
  Extents inset(window.view.shape.size());
  for (int axis = 0; axis < count_of(window.halo); ++axis) {
    Index& origin = region.origin[axis];
    const Index end =
        std::min(origin + region.extents[axis] + window.halo[axis], window.view.shape[axis]);
    inset[axis] = std::min(origin, window.halo[axis]);
    origin -= inset[axis];
    region.extents[axis] = end - origin;
  }
  return {window.view.cut(region), std::move(inset)};
}

std::optional<std::byte*> address_on(DeviceId worker, const View& view) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a view of positions has an offset and no memory.
  if (!view.base) return reinterpret_cast<std::byte*>(view.offset / size_of(view.dtype));
  const Storage& storage = view.base->storage;
  if (storage.device == worker) return storage.memory + view.offset;
  if (storage.stripes == nullptr) return std::nullopt;
  const Span span = view.span();
  for (const Stripe& stripe : *storage.stripes) {
    if (stripe.device == worker && stripe.begin <= span.begin && span.end <= stripe.end)
      return stripe.memory + (view.offset - stripe.begin);
  }
  return std::nullopt;
}

Index slot_bytes(const Pass& pass, const Window& window, const Extents& block, DeviceId worker,
                 Index parts) {
  if (window.is_folded) {  // assume the widest type: the storage depends on the tile shape
    const Index results = volume(block) / reduced_volume(pass, block) *
                          (parts > 0 ? parts : parts_of(pass, block, worker));
    return round_up(results * size_of(DType::complex128), slot_alignment);
  }
  return round_up(tile_elements(window, block) * size_of(window.view.dtype), slot_alignment);
}

Index tile_bytes(const Pass& pass, const Slab& slab, const Tiling& tiling) {
  Index bytes = 0;
  for (int i = 0; i < count_of(pass.windows); ++i) {
    if (slab.buffered[i] && !pass.windows[i].is_delayed)
      bytes += slot_bytes(pass, pass.windows[i], slab.block, tiling.workers[0], tiling.parts);
  }
  return bytes;
}

void reject_tile(const Extents& block, Index needed, const Tiling& tiling) {
  const DeviceId worker = tiling.workers[0];
  throw Shortage(
      tier_of(worker),
      concat("a tile of shape ", format_shape(block), " needs ", format_bytes(needed), " on ",
             worker.name(), ", but the budget leaves ", format_bytes(tiling.room),
             " for tiles.\n  Use a larger ", option_of(tier_of(worker)), "."),
      needed, tiling.room);
}

// The count ignores the number of threads, so that sums are rounded alike on every machine.
Index parts_of(const Pass& pass, const Extents& block, DeviceId worker) {
  const Index reduced = reduced_volume(pass, block);
  const Index kept = volume(block) / reduced;
  const bool is_row = block.empty() || has_axis(pass.reduced, count_of(block) - 1);
  const Index side_by_side = is_row ? 1 : std::min<Index>(kept, 256);
  const Index wanted_tasks = worker.is_cpu() ? 256 : 4096;
  const Index least_task = worker.is_cpu() ? 32768 : 8192;
  return std::max<Index>(
      std::min(reduced * side_by_side / least_task, wanted_tasks / ceil_div(kept, side_by_side)),
      1);
}

// Until the tile fits, halves the axis that leaves the lowest copying cost per position.
void fit_block(const Pass& pass, const Tiling& tiling, Index wanted_bytes, Slab& slab) {
  Extents& block = slab.block;
  // A kernel has at most formula::most_axes. One reduced axis is kept, so the reduction progresses.
  int axes = 0;
  for (int axis = count_of(block) - 1; axis >= 0; --axis) {
    const bool is_first_reduced = has_axis(pass.reduced, axis) && (pass.reduced >> axis) == 1;
    if (block[axis] > 1 && !is_first_reduced && ++axes >= formula::most_axes) block[axis] = 1;
  }
  Load load = load_of(pass, slab, block, tiling);
  const Index most_bytes = std::min(
      wanted_bytes, std::clamp(load.bytes / wanted_tiles, least_useful_bytes, most_useful_bytes));
  const Index most_positions =
      tiling.workers[0].is_cpu() ? most_cpu_positions : formula::most_positions;
  while (load.bytes > most_bytes || volume(block) > most_positions) {
    std::optional<std::pair<Extents, Load>> best;
    for (int axis = 0; axis < count_of(block); ++axis) {
      Extents half = block;
      half[axis] = ceil_div(block[axis], 2);
      if (half == block || (has_axis(pass.reduced, axis) && reduced_volume(pass, half) == 1))
        continue;
      const Load lighter = load_of(pass, slab, half, tiling);
      if (!best || lighter.cost < 0.99 * best->second.cost) best = {std::move(half), lighter};
    }
    if (!best) break;
    std::tie(block, load) = std::move(*best);
  }
}

}  // namespace einfold::arrays
