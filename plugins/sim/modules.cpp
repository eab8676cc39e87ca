#include "sim/modules.h"

#include <algorithm>
#include <span>

#include "base/dtype.h"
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
  simulator.fail_if_due("launch");
  const einfold_tile& tile = launch.tile;
  for (const einfold_tile_array& array : std::span(tile.arrays).first(tile.array_count)) {
    Reach reach;
    for (int axis = 0; axis < tile.rank; ++axis) {
      const Index beyond = tile.whole_shape[axis] - tile.origin[axis] - tile.shape[axis];
      reach.extend(tile.shape[axis] + std::min(array.halo[axis], beyond), array.strides[axis]);
      reach.extend(1 + std::min(array.halo[axis], tile.origin[axis]), -array.strides[axis]);
    }
    const Index size = size_of(static_cast<DType>(array.dtype));
    if (!simulator.memories.at(device_).contains(
            static_cast<const std::byte*>(array.data) + (reach.low * size),
            (reach.high - reach.low + 1) * size)) {
      fail_internal("a tile of a user's kernel is not in the memory of its device");
    }
  }
  return [library = library_, kernel, launch] {
    if (cpu::module_table.launch(nullptr, library.get(), kernel, &launch) != 0) {
      fail_setup(last_table_error());
    }
  };
}

}  // namespace einfold::sim
