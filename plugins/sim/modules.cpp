#include "sim/modules.h"

#include <algorithm>
#include <span>

#include "base/errors.h"
#include "base/table_guard.h"

namespace einfold::sim {

Module::Module(int device, const ModuleImage& image) : device_(device) {
  void* library = nullptr;
  if (cpu::module_table.load(0, &image, &library) != 0) fail_setup(last_table_error());
  library_ = {library, cpu::module_table.unload};
}

std::function<void()> Module::work(Simulator& simulator, void* kernel,
                                   const TileLaunch& launch) const {
  const einfold_tile& tile = launch.tile;
  for (const einfold_tile_array& array : std::span(tile.arrays).first(tile.array_count)) {
    Reach reach;
    for (int axis = 0; axis < tile.rank; ++axis) {
      const Index beyond = tile.whole_shape[axis] - tile.origin[axis] - tile.shape[axis];
      reach.extend(tile.shape[axis] + std::min(array.halo[axis], beyond), array.strides[axis]);
      reach.extend(1 + std::min(array.halo[axis], tile.origin[axis]), -array.strides[axis]);
    }
    simulator.memories.at(device_).require(array.data, reach, static_cast<DType>(array.dtype),
                                           "the device of a user's kernel");
  }
  return [library = library_, kernel, launch] {
    if (cpu::module_table.launch(nullptr, library.get(), kernel, &launch) != 0) {
      fail_setup(last_table_error());
    }
  };
}

}  // namespace einfold::sim
