#include "device/gpu/card.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/text.h"

namespace einfold::gpu {
namespace {

// Copies reach this share of a link's raw rate, and no more than an H100 did on PCIe 5 x16.
constexpr double link_share = 0.76;
constexpr double best_pci_bandwidth = 38e9;

// In transfers a nanosecond. Virtual machines give their emulated ports this speed.
constexpr double first_generation_speed = 2.5;

double leading_number(const std::filesystem::path& file) {
  double value = 0;
  std::ifstream(file) >> value;
  return value;
}

}  // namespace

bool poses_as_turing() {
  const char* value = std::getenv("EINFOLD_GPU_POSE");
  return value != nullptr && std::string_view(value) == "turing";
}

void apply_pose(einfold_device_info& info) {
  if (!poses_as_turing()) return;
  info.float32_flops = 11e12;
  info.float64_flops = info.float32_flops / 32;
  info.memory_bandwidth = 550e9;
  info.link_bandwidth = 12e9;
  info.is_hopper = 0;
}

// The slowest link from the card up to the processor. An idle link slows down but keeps its width,
// so this takes each port's greatest speed, and its present width.
double pci_bandwidth(std::string_view bus_id, const std::filesystem::path& root) {
  std::error_code error;
  const auto card =
      std::filesystem::canonical(root / "sys/bus/pci/devices" / lowercase(bus_id), error);
  double least = 0;
  for (auto port = card; port.has_relative_path(); port = port.parent_path()) {
    const double speed = leading_number(port / "max_link_speed");
    const double lanes = leading_number(port / "current_link_width");
    if (speed <= first_generation_speed || lanes <= 0) continue;
    const double rate = std::min(link_share * speed * 1e9 * lanes / 8, best_pci_bandwidth);
    least = least == 0 ? rate : std::min(least, rate);
  }
  return least;
}

}  // namespace einfold::gpu
