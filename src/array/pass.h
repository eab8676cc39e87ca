// A pass runs a function (its body) on every tile of some arrays, wherever they are stored. Tiles
// that a device cannot address are copied in and out around the body, by the runtime's transfers
// and queues, in the order that the dispatcher derives.
#pragma once

#include <functional>

#include "array/data.h"
#include "array/tiling.h"

namespace einfold::arrays {

// An array as a pass uses it, broadcast to the shape of the pass's whole space. No tile may write
// an element that another tile writes, or reads unless the written window is delayed.
struct Window {
  View view;
  bool is_read = true;  // if not, the body must write every element of its tile
  bool is_written = false;

  // For each axis, the neighbours on both sides that a tile reads too, as far as the array goes.
  Extents halo{};

  // For a reduction's results. The view has one element for each tile along a reduced axis, and one
  // more axis at the end, for the parts of a tile.
  bool is_folded = false;

  // For an update in place of a striped array. A tile's results are stored only after every tile
  // that reads their old values through another window.
  bool is_delayed = false;
};

// A window's tile, in the memory of the device that runs the body.
struct Patch {
  std::byte* data;  // at the tile's origin, so the halo lies around it
  Extents strides;  // in elements, of any sign
};

struct Tile {
  Box region;
  std::vector<Patch> patches;  // one for each window
};

struct Pass {
  Box region;  // the part of the space to visit
  std::vector<Window> windows;

  // Puts one tile's work in the queue. On the CPU that means doing it. With several GPUs it may be
  // called from one thread for each.
  std::function<void(const Device&, const Queue&, const Tile&)> body;

  Extents block{};  // a whole tile's shape; empty to have it chosen
  AxisSet reduced = 0;
  double flops_per_position = 0;
  bool on_host = false;         // the CPU runs it, whatever the devices
  bool on_all_devices = false;  // even if the first holds all the arrays
};

// Whether the window reads a base that the pass writes with a delay.
bool reads_delayed(const Pass& pass, const Window& window);

// Runs the pass. The windows' bases must have storage. If nothing had to be copied, the work may
// still be running on return, in the device's default queue.
void stream(const Pass& pass, const Tiling& tiling, const Context& context);
void stream(const Pass& pass, const Context& context);  // with no delayed window

}  // namespace einfold::arrays
