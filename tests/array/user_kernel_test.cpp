#include "base/module_table.h"
#include "device/device.h"
#include "einfold/kernels.hpp"
#include "support/testing.h"

namespace einfold {
namespace {

EINFOLD_KERNEL(add_left_neighbour) {
  EINFOLD_FOR_EACH(i) {
    const std::int64_t* here = EINFOLD_AT(std::int64_t, 0, i);
    const bool has_one = einfold_tile_index(&tile, 1, i) > 0;
    *EINFOLD_AT(std::int64_t, 1, i) = *here + (has_one ? here[-tile.arrays[0].strides[1]] : 0);
  }
}

TEST(UserKernels, AHostFunctionGetsTilesOfArraysThatRestOnAGpu) {
  const arrays::Scope scope(Options{{"devices", "sim:2"}});
  const Array x = arrays::positions({6, 50}) * 3;
  int tiles = 0;
  const auto counted_kernel = [&](const einfold_tile& tile) {
    ++tiles;
    add_left_neighbour(tile);
  };
  kernels::launch(counted_kernel, {kernels::read(x, {0, 1}), kernels::write(x)}, {3, 10});
  std::vector<std::int64_t> found(300);
  x.read({found.data(), DType::int64, {6, 50}});
  EXPECT_EQ(tiles, 10);
  for (Index i = 0; i < 300; ++i) EXPECT_EQ(found[i], i % 50 == 0 ? 3 * i : (6 * i) - 3);
}

TEST(UserKernels, ANumberComesInBothForms) {
  EXPECT_EQ(kernels::Parameter(-2.9).integer, -2);
  EXPECT_EQ(kernels::Parameter(1e300).integer, 0);
  EXPECT_EQ(kernels::Parameter(INT64_MAX).integer, INT64_MAX);
  EXPECT_EQ(kernels::Parameter(7).real, 7);
}

// Any library serves as the module, since the kernel is given by its address.
TEST(UserKernels, SimRejectsTheModuleAndTheMemoryOfAnotherDevice) {
  const std::array devices{Device({Place::sim, 0}), Device({Place::sim, 1})};
  const einfold_module_table& table = *devices[0].table().modules;
  const ModuleImage image{"libm.so.6", ""};
  void* loaded = nullptr;
  ASSERT_EQ(table.load(0, &image, &loaded), 0);
  const Handle module(loaded, table.unload);
  const std::array memories{devices[0].allocate(64), devices[1].allocate(64)};
  const auto launch = [&](int device, int memory, Index halo) {
    const Queue queue(devices.at(device));
    TileLaunch call{};
    call.tile.rank = call.tile.array_count = 1;
    call.tile.shape[0] = 8;
    call.tile.whole_shape[0] = 16;
    call.tile.arrays[0] = {memories.at(memory).get(), {1}, {halo}, EINFOLD_INT64, 0};
    void* kernel = reinterpret_cast<void*>(add_left_neighbour);
    devices[0].check(table.launch(queue.handle(), module.get(), kernel, &call), "launch");
    queue.synchronize();
  };
  launch(0, 0, 0);
  EXPECT_THAT(error_of(EINFOLD_ERROR_SETUP, [&] { launch(1, 1, 0); }),
              HasSubstr("a queue of sim:1 was given a module of sim:0"));
  EXPECT_THAT(error_of(EINFOLD_ERROR_SETUP, [&] { launch(0, 1, 0); }),
              HasSubstr("not in the memory"));
  EXPECT_THAT(error_of(EINFOLD_ERROR_SETUP, [&] { launch(0, 0, 1); }),
              HasSubstr("not in the memory"));
}

}  // namespace
}  // namespace einfold
