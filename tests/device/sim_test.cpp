// The simulated GPUs are only worth having if they reject what real ones would.
#include <cmath>
#include <cstring>

#include "device/device.h"
#include "support/testing.h"

namespace einfold {
namespace {

class Sim : public testing::Test {
 protected:
  static constexpr Index bytes = 64;

  Device own{{Place::sim, 0}};
  Device other{{Place::sim, 1}};
  Memory memory = own.allocate(bytes);
  Memory foreign = other.allocate(bytes);
  Memory pinned = own.allocate_pinned(bytes);
  Queue queue{own};
  KernelSpec zero{.operation = EINFOLD_ZERO, .axes = {{bytes / 8, 0, 0, 1}}};

  void load(void* target, const void* source) const {
    queue.copy({target, source, bytes, 1, bytes, bytes, 1});
  }
  static std::string refusal(const std::function<void()>& action) {
    return error_of(EINFOLD_ERROR_SETUP, action);
  }
};

TEST_F(Sim, MemoryIsPoisonedAndWorkWaitsForTheHost) {
  queue.launch(Kernel(own, zero), {nullptr, nullptr, memory.get(), nullptr, 0});
  EXPECT_EQ(memory.get()[0], std::byte{0xFF});
  queue.synchronize();
  EXPECT_EQ(memory.get()[0], std::byte{0});
}

TEST_F(Sim, RejectsAnotherDevicesMemory) {
  EXPECT_THAT(refusal([&] { load(foreign.get(), pinned.get()); }), HasSubstr("target"));
  EXPECT_THAT(refusal([&] { queue.launch(Kernel(own, zero), {{}, {}, foreign.get(), {}, 0}); }),
              HasSubstr("kernel's device"));
}

TEST_F(Sim, RejectsAnotherDevicesEventsAndKernels) {
  EXPECT_THAT(refusal([&] { Event(other).record(queue); }), HasSubstr("an event of sim:1"));
  EXPECT_THAT(refusal([&] { Event(other).hold_back(queue); }), HasSubstr("an event of sim:1"));
  EXPECT_THAT(refusal([&] { queue.launch(Kernel(other, zero), {{}, {}, foreign.get(), {}, 0}); }),
              HasSubstr("a kernel of sim:1"));
}

TEST_F(Sim, RejectsOverrunsAndUnpinnedMemory) {
  const std::array<std::byte, bytes> pageable{};
  EXPECT_THAT(refusal([&] { load(memory.get() + 1, pinned.get()); }), HasSubstr("target"));
  EXPECT_THAT(refusal([&] { load(memory.get(), pageable.data()); }), HasSubstr("source"));
}

TEST_F(Sim, HasAHardCap) {
  const ScopedVariable capacity("EINFOLD_SIM_MEMORY", "1000");
  const Device device({Place::sim, 9});
  const Memory all = device.allocate(1000);
  EXPECT_THAT(error_of(EINFOLD_ERROR_BUDGET, [&] { device.allocate(1); }), HasSubstr("sim:9"));
}

}  // namespace
}  // namespace einfold
