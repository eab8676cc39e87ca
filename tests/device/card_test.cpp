// What follows from the kind of GPU, with no GPU at hand.
#include "device/gpu/card.h"

#include "device/gpu/route.h"
#include "device/gpu/small_plan.h"
#include "support/testing.h"

namespace einfold::gpu {
namespace {

// A card below a port of the processor's, as Linux shows them.
class PciCard : public testing::Test {
 protected:
  PciCard() {
    root.write("sys/bus/pci/devices/none", "");
    root.write(card + "/vendor", "0x10de\n");
    std::filesystem::create_symlink(root.path() / card,
                                    root.path() / "sys/bus/pci/devices/0000:3b:00.0");
  }

  void link(const std::string& folder, const char* speed, const char* lanes) const {
    root.write(folder + "/max_link_speed", speed);
    root.write(folder + "/current_link_speed", "2.5 GT/s PCIe\n");
    root.write(folder + "/current_link_width", lanes);
  }
  double bandwidth() const { return pci_bandwidth("0000:3B:00.0", root.path()); }

  TemporaryFolder root;
  std::string port = "sys/devices/pci0000:00/0000:00:01.0";
  std::string card = port + "/0000:3b:00.0";
};

TEST_F(PciCard, HasTheRateOfItsSlowestLink) {
  EXPECT_EQ(bandwidth(), 0);
  link(card, "32.0 GT/s PCIe\n", "16\n");
  EXPECT_EQ(bandwidth(), 38e9);
  link(port, "2.5 GT/s PCIe\n", "1\n");  // a virtual machine's
  EXPECT_EQ(bandwidth(), 38e9);
  link(port, "8.0 GT/s PCIe\n", "4\n");
  EXPECT_NEAR(bandwidth(), 3e9, 0.3e9);
  EXPECT_EQ(pci_bandwidth("0000:99:00.0", root.path()), 0);
}

TEST(SlowFloat64, TurnsTheChoiceOfAKernelAwayFromPadding) {
  const ScopedVariable pose("EINFOLD_GPU_POSE", "turing");
  einfold_device_info card{};
  apply_pose(card);
  const auto arithmetic = [](DType dtype, double slowdown) {
    constexpr Index n = 18;
    const Axes axes{{n, 1, 0, 1}, {n, 0, n, n}, {n, n, 1, 0}, {100000, n * n, n * n, n * n}};
    const KernelSpec spec{EINFOLD_PRODUCT, dtype, dtype, axes};
    return choose_route(spec, Toolset::nvidia, slowdown).arithmetic_seconds;
  };
  const double slowdown = float64_slowdown_of(card);
  EXPECT_LT(2 * arithmetic(DType::float64, slowdown), arithmetic(DType::float64, 1));
  EXPECT_EQ(arithmetic(DType::float32, slowdown), arithmetic(DType::float32, 1));
}

TEST(Turing, HoldsEverySmallFactorizationThatIsPlannedOnItsChip) {
  constexpr small::Chip chip{turing_shared_bytes - KiB, 68};
  int on_chip = 0;
  for (const Dense routine : {Dense::small_cholesky, Dense::small_solve, Dense::small_qr,
                              Dense::small_eigh, Dense::small_svd}) {
    for (const DType dtype : {DType::float32, DType::complex128}) {
      for (Index n = 1; n <= 256; ++n) {
        DenseCall call{.routine = routine, .members = 1000};
        call.operands.fill({nullptr, n, n, 1, n, n * n, dtype});
        if (small::workspace_bytes(call, chip) > 0) continue;
        ++on_chip;
        const small::Job job = small::plan(call, chip);
        EXPECT_LE(size_of(dtype) * job.elements * (job.block_threads() / job.threads), chip.bytes);
      }
    }
  }
  EXPECT_GT(on_chip, 400);
}

}  // namespace
}  // namespace einfold::gpu
