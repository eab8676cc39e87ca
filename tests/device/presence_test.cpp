#include "device/presence.h"

#include "support/testing.h"

namespace einfold {
namespace {

class GpuPresence : public testing::Test {
 protected:
  void add_card(const std::string& address, const char* vendor, const char* kind) const {
    root.write("sys/bus/pci/devices/" + address + "/vendor", vendor);
    root.write("sys/bus/pci/devices/" + address + "/class", kind);
  }
  std::string sign(Place place = Place::cuda) const { return sign_of_gpu(place, root.path()); }

  ScopedVariable visible{"CUDA_VISIBLE_DEVICES", "0"};
  TemporaryFolder root;
};

TEST_F(GpuPresence, IsNotShownByOtherDevicesOfTheVendor) {
  root.write("dev/nvidiactl", "");
  add_card("0000:01:00.1", "0x10de\n", "0x040300\n");  // audio
  add_card("0000:02:00.0", "0x1a03\n", "0x030000\n");  // a server's console
  EXPECT_EQ(sign(), "");
  EXPECT_EQ(sign(Place::hip), "");
}

TEST_F(GpuPresence, IsShownByTheDriversFileOrElseByTheBus) {
  add_card("0000:3b:00.0", "0x10de\n", "0x030200\n");
  EXPECT_EQ(sign(), "PCI device 0000:3b:00.0");
  root.write("dev/nvidia3", "");
  EXPECT_EQ(sign(), "/dev/nvidia3");
  root.write("dev/kfd", "");
  EXPECT_EQ(sign(Place::hip), "/dev/kfd");
}

TEST_F(GpuPresence, DoesNotCountWhenAllAreHiddenOnPurpose) {
  root.write("dev/nvidia0", "");
  for (const char* list : {"", "-1", "NoDevFiles"}) {
    const ScopedVariable hidden("CUDA_VISIBLE_DEVICES", list);
    EXPECT_EQ(sign(), "") << list;
  }
  const ScopedVariable by_identity("CUDA_VISIBLE_DEVICES", "GPU-8932f937");
  EXPECT_EQ(sign(), "/dev/nvidia0");
}

}  // namespace
}  // namespace einfold
