#include "array/tiling.h"

#include <algorithm>

#include "array/placement.h"
#include "array/slabs.h"
#include "array/tiles.h"

namespace einfold::arrays {
namespace {

// A pass may still use all GPUs if this much must go from the first to the others.
constexpr Index most_relayed_bytes = MiB;

// Finding when delayed results can be stored compares all pairs of tiles.
constexpr Index most_delayed_tiles = 4096;

bool rests_on(const Window& window, DeviceId worker) {
  return !window.view.base || window.view.base->storage.device == worker;
}

std::vector<DeviceId> workers_in_turn(const Pass& pass, const Context& context) {
  const std::vector<DeviceId>& devices = context.machine.devices;
  if (pass.on_host) return {DeviceId{}};
  if (devices.size() == 1 || pass.on_all_devices) return devices;
  Index held = 0;
  Index elsewhere = 0;
  for (const Window& window : pass.windows) {
    if (!window.view.base || window.is_folded) continue;
    (rests_on(window, devices.front()) ? held : elsewhere) +=
        tile_elements(window, pass.region.extents) * size_of(window.view.dtype);
  }
  if (elsewhere > 0 && held <= std::max(most_relayed_bytes, elsewhere / 64)) return devices;
  return {devices.front()};
}

// For the one slab whose tiles are dealt in turn.
void mark_buffered(const Pass& pass, Tiling& tiling) {
  for (int i = 0; i < count_of(pass.windows); ++i) {
    const Window& window = pass.windows[i];
    const auto holds = [&](DeviceId worker) { return rests_on(window, worker); };
    tiling.slabs[0].buffered[i] = window.is_folded || !std::ranges::all_of(tiling.workers, holds);
  }
}

// Partial results form one array. So a reduction's slabs share the parts of the largest, and have
// the same block on every axis but the tiling's.
void choose_blocks(const Pass& pass, Index wanted_bytes, Tiling& tiling) {
  const auto choose = [&](Slab& slab) {
    slab.block = pass.block.empty() ? slab.region.extents : pass.block;
    if (pass.block.empty()) fit_block(pass, tiling, wanted_bytes, slab);
  };
  Slab& largest = *std::ranges::max_element(tiling.slabs, {},
                                            [](const Slab& slab) { return slab.region.volume(); });
  tiling.parts = 0;
  choose(largest);
  tiling.parts = parts_of(pass, largest.block, tiling.workers[0]);
  for (Slab& slab : tiling.slabs) {
    if (&slab != &largest) choose(slab);
  }
  for (int axis = 0; pass.reduced != 0 && axis < count_of(largest.block); ++axis) {
    if (axis == tiling.axis) continue;
    Index least = size_limit;
    for (const Slab& slab : tiling.slabs) least = std::min(least, slab.block[axis]);
    for (Slab& slab : tiling.slabs) slab.block[axis] = least;
  }
}

void size_buffers(const Pass& pass, Tiling& tiling) {
  tiling.tile_count = tiling.tile_bytes = 0;
  Index folds = 0;
  for (Slab& slab : tiling.slabs) {
    Index tiles = 1;
    for (int axis = 0; axis < count_of(slab.block); ++axis) {
      const Index along = ceil_div(slab.region.extents[axis], slab.block[axis]);
      if (axis == tiling.axis) slab.first_fold = std::exchange(folds, folds + along);
      tiles *= along;
    }
    tiling.tile_count += tiles;
    tiling.tile_bytes = std::max(tiling.tile_bytes, tile_bytes(pass, slab, tiling));
  }
  const bool may_overlap =
      !tiling.workers[0].is_cpu() && tiling.tile_count > count_of(tiling.workers);
  tiling.slots = may_overlap && 2 * tiling.tile_bytes <= tiling.room ? 2 : 1;
}

void choose_tiles(const Pass& pass, const Context& context, Tiling& tiling, Index fraction = 2) {
  tiling.room = working_bytes(context, tiling.workers[0]);
  choose_blocks(pass, tiling.room / fraction, tiling);
  size_buffers(pass, tiling);
}

// Slabs across a short reduced axis would leave about as many partial results as there are terms.
bool reduces_enough(const Pass& pass, const Tiling& tiling) {
  if (tiling.axis < 0 || !has_axis(pass.reduced, tiling.axis)) return true;
  Index terms = 1;
  Index partials = tiling.parts;
  for (int axis = 0; axis < count_of(pass.region.extents); ++axis) {
    if (!has_axis(pass.reduced, axis)) continue;
    terms *= pass.region.extents[axis];
    partials *= tiling.folds_along(axis);
  }
  return partials == 1 || 2 * partials <= terms;
}

struct Touched {
  const ArrayData* base;
  Span bytes;
};

struct TileUse {
  int worker;
  Index delayed_bytes = 0;
  std::vector<Touched> delayed{};
  std::vector<Touched> read{};

  bool is_read_by(const TileUse& other) const {
    return std::ranges::any_of(delayed, [&](const Touched& one) {
      return std::ranges::any_of(other.read, [&](const Touched& two) {
        return one.base == two.base && one.bytes.begin < two.bytes.end &&
               two.bytes.begin < one.bytes.end;
      });
    });
  }
};

std::vector<TileUse> uses_of_tiles(const Pass& pass, const Tiling& tiling) {
  std::vector<TileUse> uses;
  tiling.for_each_tile([&](const Slab&, const Box& region, int worker) {
    TileUse& use = uses.emplace_back(TileUse{worker});
    for (const Window& window : pass.windows) {
      if (!window.is_delayed && !reads_delayed(pass, window)) continue;
      (window.is_delayed ? use.delayed : use.read)
          .push_back({window.view.base.get(), window.view.cut(region).span()});
      if (window.is_delayed)
        use.delayed_bytes += slot_bytes(pass, window, region.extents, tiling.workers[worker], 1);
    }
  });
  return uses;
}

// Each tile's results take the first gap among those that still wait on its worker.
void plan_delays(const Pass& pass, Tiling& tiling) {
  const std::vector<TileUse> uses = uses_of_tiles(pass, tiling);
  std::vector<std::vector<Index>> waiting(tiling.workers.size());  // tiles, by their offsets
  std::vector<Delay>& delays = tiling.delays;
  delays.clear();
  tiling.delayed_bytes = 0;
  for (Index tile = 0; tile < tiling.tile_count; ++tile) {
    const TileUse& use = uses[tile];
    Delay delay{tiling.tile_count - 1, 0};
    while (delay.last_reader > tile && !use.is_read_by(uses[delay.last_reader]))
      --delay.last_reader;
    std::vector<Index>& others = waiting[use.worker];
    std::erase_if(others, [&](Index other) { return delays[other].last_reader < tile; });
    auto next = others.begin();
    for (; next != others.end() && delay.offset + use.delayed_bytes > delays[*next].offset; ++next)
      delay.offset = delays[*next].offset + uses[*next].delayed_bytes;
    others.insert(next, tile);
    delays.push_back(delay);
    tiling.delayed_bytes = std::max(tiling.delayed_bytes, delay.offset + use.delayed_bytes);
  }
}

// A stencil's results wait for the next tile, and a worker's first for its neighbour's last. With
// a buffer or two for halos, about eight tiles are held at once.
bool fit_delays(const Pass& pass, const Context& context, Tiling& tiling) {
  for (const Index fraction : {8, 32}) {
    choose_tiles(pass, context, tiling, fraction);
    if (tiling.tile_count > most_delayed_tiles || !reduces_enough(pass, tiling)) return false;
    plan_delays(pass, tiling);
    if (tiling.arena_bytes() <= tiling.room) return true;
  }
  return false;
}

}  // namespace

Index Tiling::folds_along(int reduced_axis) const {
  const Slab& last = slabs.back();
  return (reduced_axis == axis ? last.first_fold : 0) +
         ceil_div(last.region.extents[reduced_axis], last.block[reduced_axis]);
}

void Tiling::for_each_tile(const std::function<void(const Slab&, Box, int)>& visit) const {
  if (tile_count == 1) return visit(slabs[0], slabs[0].region, 0);
  if (slabs[0].worker < 0) {
    const Chunks tiles(slabs[0].region, slabs[0].block);
    for (Index number = 0; number < tiles.count(); ++number)
      visit(slabs[0], tiles[number], static_cast<int>(number % count_of(workers)));
    return;
  }
  struct Cursor {
    size_t slab = 0;
    Index tile = 0;
  };
  std::vector<Cursor> cursors(workers.size());
  for (Index done = 0; done < tile_count;) {
    for (int worker = 0; worker < count_of(workers); ++worker) {
      auto& [slab, tile] = cursors[worker];
      while (slab < slabs.size() && slabs[slab].worker != worker) ++slab;
      if (slab == slabs.size()) continue;
      const Chunks tiles(slabs[slab].region, slabs[slab].block);
      visit(slabs[slab], tiles[tile], worker);
      ++done;
      if (++tile == tiles.count()) cursors[worker] = {slab + 1, 0};
    }
  }
}

std::optional<Tiling> plan_tiles(const Pass& pass, const Context& context) {
  Tiling tiling;
  const bool has_slabs = cut_along_stripes(pass, context, tiling);
  if (std::ranges::any_of(pass.windows, &Window::is_delayed)) {
    if (!has_slabs || !fit_delays(pass, context, tiling)) return std::nullopt;
    return tiling;
  }
  if (has_slabs) {
    choose_tiles(pass, context, tiling);
    if (reduces_enough(pass, tiling) && tiling.tile_bytes <= tiling.room) return tiling;
  }
  tiling = {.workers = workers_in_turn(pass, context)};
  tiling.slabs.push_back({pass.region});
  mark_buffered(pass, tiling);
  choose_tiles(pass, context, tiling);
  if (tiling.tile_count < count_of(tiling.workers)) {
    tiling.workers.resize(tiling.tile_count);
    mark_buffered(pass, tiling);
    size_buffers(pass, tiling);
  }
  if (tiling.tile_bytes > tiling.room)
    reject_tile(tiling.slabs[0].block, tiling.tile_bytes, tiling);
  return tiling;
}

}  // namespace einfold::arrays
