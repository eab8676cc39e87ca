// Plans a pass: which device runs which tiles, and the buffers that they need.
#pragma once

#include <bitset>
#include <functional>

#include "array/context.h"
#include "runtime/box.h"

namespace einfold::arrays {

struct Pass;

inline constexpr int most_windows = 32;

// A part of a pass's region, in tiles of one shape.
struct Slab {
  Box region;
  Extents block{};
  int worker = -1;                       // or -1 to deal the tiles to all workers in turn
  std::bitset<most_windows> buffered{};  // the windows whose tiles may have to be copied
  Index first_fold = 0;                  // the tiles of earlier slabs along the tiling's axis
};

// How long a tile's results for the delayed windows wait in its worker's memory, and where.
struct Delay {
  Index last_reader;  // the number of the tile after which they are stored
  Index offset;
};

struct Tiling {
  std::vector<DeviceId> workers{};
  std::vector<Slab> slabs{};
  int axis = -1;    // along which the slabs follow each other
  Index parts = 0;  // into which a kernel splits a tile's reduced positions
  Index tile_count = 0;

  // Each worker has `slots` sets of buffers for a tile, and then the delayed results.
  Index room = 0;
  Index tile_bytes = 0;
  int slots = 1;
  Index delayed_bytes = 0;
  std::vector<Delay> delays{};  // for each tile, if a window is delayed

  Index arena_bytes() const { return (slots * tile_bytes) + delayed_bytes; }

  // The number of tiles along a reduced axis.
  Index folds_along(int reduced_axis) const;

  // In the order of their numbers, in which the workers take turns.
  void for_each_tile(const std::function<void(const Slab&, Box, int worker)>& visit) const;
};

// The windows' bases must have storage, and the region must not be empty. Throws if no tile fits.
// Returns nothing if the results of the delayed windows have no room to wait.
std::optional<Tiling> plan_tiles(const Pass& pass, const Context& context);

}  // namespace einfold::arrays
