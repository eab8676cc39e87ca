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

// A pass may still use all GPUs if this much must go from the first to the others via the host.
constexpr Index most_relayed_bytes = MiB;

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

Load load_of(const Pass& pass, const Extents& block, std::span<const DeviceId> workers) {
  Load load;
  for (const Window& window : pass.windows) {
    const Index bytes = slot_bytes(pass, window, block, workers);
    if (bytes == 0) continue;
    const auto elements = static_cast<double>(tile_elements(window, block));
    const double row_cost =
        window.view.base->storage.in_host_memory() ? memory_row_cost : file_row_cost;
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

bool is_held(const Window& window, DeviceId worker) {
  return !window.view.base || window.view.base->storage.device == worker;
}

Index slot_bytes(const Pass& pass, const Window& window, const Extents& block,
                 std::span<const DeviceId> workers) {
  if (window.is_folded) {  // assume the widest type: the storage depends on the tile shape
    const Index results =
        volume(block) / reduced_volume(pass, block) * parts_of(pass, block, workers[0]);
    return round_up(results * size_of(DType::complex128), slot_alignment);
  }
  if (std::ranges::all_of(workers, [&](DeviceId each) { return is_held(window, each); })) return 0;
  return round_up(tile_elements(window, block) * size_of(window.view.dtype), slot_alignment);
}

void reject_tile(const Extents& block, Index needed, DeviceId worker, const Context& context) {
  const Index available = context.share_of(worker).working;
  throw Shortage(tier_of(worker),
                 concat("a tile of shape ", format_shape(block), " needs ", format_bytes(needed),
                        " on ", worker.name(), ", but the budget leaves ", format_bytes(available),
                        " for tiles.\n  Use a larger ", option_of(tier_of(worker)), "."),
                 needed, available);
}

std::vector<DeviceId> workers_of(const Pass& pass, const Context& context) {
  const std::vector<DeviceId>& devices = context.machine.devices;
  if (pass.on_host) return {DeviceId{}};
  if (devices.size() == 1 || pass.on_all_devices) return devices;
  Index held = 0;
  Index elsewhere = 0;
  for (const Window& window : pass.windows) {
    if (!window.view.base || window.is_folded) continue;
    (is_held(window, devices.front()) ? held : elsewhere) +=
        tile_elements(window, pass.region.extents) * size_of(window.view.dtype);
  }
  if (elsewhere > 0 && held <= std::max(most_relayed_bytes, elsewhere / 64)) return devices;
  return {devices.front()};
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
Extents choose_block(const Pass& pass, const Context& context) {
  const std::vector<DeviceId> workers = workers_of(pass, context);
  Extents block = pass.region.extents;
  // A kernel has at most formula::most_axes. One reduced axis is kept, so the reduction progresses.
  int axes = 0;
  for (int axis = count_of(block) - 1; axis >= 0; --axis) {
    const bool is_first_reduced = has_axis(pass.reduced, axis) && (pass.reduced >> axis) == 1;
    if (block[axis] > 1 && !is_first_reduced && ++axes >= formula::most_axes) block[axis] = 1;
  }
  Load load = load_of(pass, block, workers);
  const Index room = context.share_of(workers[0]).working;
  const Index most_bytes = std::min(
      room / 2, std::clamp(load.bytes / wanted_tiles, least_useful_bytes, most_useful_bytes));
  const Index most_positions = workers[0].is_cpu() ? most_cpu_positions : formula::most_positions;
  while (load.bytes > most_bytes || volume(block) > most_positions) {
    std::optional<std::pair<Extents, Load>> best;
    for (int axis = 0; axis < count_of(block); ++axis) {
      Extents half = block;
      half[axis] = ceil_div(block[axis], 2);
      if (half == block || (has_axis(pass.reduced, axis) && reduced_volume(pass, half) == 1))
        continue;
      const Load lighter = load_of(pass, half, workers);
      if (!best || lighter.cost < 0.99 * best->second.cost) best = {std::move(half), lighter};
    }
    if (!best && load.bytes <= room) break;
    if (!best) reject_tile(block, load.bytes, workers[0], context);
    std::tie(block, load) = std::move(*best);
  }
  return block;
}

}  // namespace einfold::arrays
