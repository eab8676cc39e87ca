// Several threads on the one runtime: its memory, and the arrays' backlog.
#include <future>

#include "einfold/kernels.hpp"
#include "runtime/memory.h"
#include "support/testing.h"

namespace einfold {
namespace {

using arrays::Reduction;

double total(const Array& array) { return reduce(Reduction::sum, array).item<double>(); }

class RuntimeThreads : public testing::TestWithParam<std::string> {
 protected:
  static std::future<void> start(const std::function<void()>& work) {
    return std::async(std::launch::async, [work, devices = GetParam()] {
      const arrays::Scope scope({{"devices", devices}});
      work();
    });
  }
};

TEST_P(RuntimeThreads, MemoryMayBeReleasedWhileOthersUseIt) {
  std::atomic<bool> is_over{false};
  std::future<void> releasing = start([&] {
    while (!is_over) release_memory();
  });
  const auto work = [] {
    for (int i = 0; i < 40; ++i) {
      const Array x = arrays::full({8, 8}, i);
      EXPECT_EQ(total(x + 1), 64 * (i + 1));
      EXPECT_EQ(total(arrays::einsum("ij,jk", {x, x})), 512 * i * i);
    }
  };
  std::array workers{start(work), start(work)};
  for (const std::future<void>& worker : workers) worker.wait();
  is_over = true;
  releasing.get();
  for (std::future<void>& worker : workers) worker.get();
}

TEST_P(RuntimeThreads, UpdatesOfOneArrayAllCount) {
  const arrays::Scope scope({{"devices", GetParam()}});
  const Array counter = arrays::full({100}, 0);
  const Array step =
      arrays::full({100}, 1) * 2;  // put off by this thread, and needed by the others
  const auto work = [&] {
    for (int i = 0; i < 300; ++i) {
      arrays::apply("add", {counter, step}, counter);
      if (i % 37 != 0) continue;
      const Array seen = counter + 0;
      EXPECT_EQ(reduce(Reduction::min, seen).item<double>(),
                reduce(Reduction::max, seen).item<double>());
      EXPECT_GE(total(seen), 200 * (i + 1));
    }
  };
  std::array workers{start(work), start(work), start(work)};
  for (std::future<void>& worker : workers) worker.get();
  EXPECT_EQ(total(counter), 100 * 2 * 900);
}

TEST_P(RuntimeThreads, OnlyWorkOnTheSameArrayWaits) {
  const arrays::Scope scope({{"devices", GetParam()}});
  const Array source = arrays::full({4}, 3);
  const Array target = arrays::empty({4});
  std::promise<void> begun;
  std::promise<void> may_end;
  std::future<void> slow = start([&] {
    kernels::launch(
        [&](const einfold_tile& tile) {
          begun.set_value();
          may_end.get_future().wait();
          std::fill_n(static_cast<double*>(tile.arrays[1].data), 4, 5);
        },
        {kernels::read(source), kernels::write(target)});
  });
  begun.get_future().wait();
  const Array later = target + 1;
  EXPECT_EQ(total(source * 2), 24);
  may_end.set_value();
  EXPECT_EQ(total(later), 24);
  slow.get();
}

INSTANTIATE_TEST_SUITE_P(Devices, RuntimeThreads, testing::Values("cpu", "sim:1"));

TEST(Memory, OneCacheServesAllAndKeepsToTheRoom) {
  release_memory();
  const DeviceId gpu{Place::sim, 0};
  const std::byte* first =
      Block(gpu, {.bytes = MiB, .keep = BlockRequest::Keep::for_arrays}).data();
  EXPECT_EQ(Block(gpu, {.bytes = KiB, .most_bytes = MiB}).data(), first);
  {
    const Block beside(gpu, {.bytes = 2 * MiB, .room = 3 * MiB});
  }
  EXPECT_EQ(cached_bytes(gpu), 3 * MiB);
  const Block crowding(gpu, {.bytes = 3 * MiB, .room = 4 * MiB});
  EXPECT_EQ(cached_bytes(gpu), MiB);
}

}  // namespace
}  // namespace einfold
