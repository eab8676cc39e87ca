// What sets one GPU apart from another, as far as that needs no runtime of its vendor's.
#pragma once

#include <filesystem>
#include <string_view>

#include "einfold/plugin.h"

namespace einfold::gpu {

// For an einfold_device_info or a machine's Rates. Cards for graphics are 16 to 64 times slower.
constexpr bool has_slow_float64(const auto& rates) {
  return 4 * rates.float64_flops < rates.float32_flops;
}

// With EINFOLD_GPU_POSE=turing, simulated GPUs and NVIDIA's pose as an RTX 2080 Ti, so that they
// can test what such a card does.
bool poses_as_turing();
void apply_pose(einfold_device_info& info);
inline constexpr int turing_shared_bytes = 64 * 1024;

// Bytes a second between host memory and a device such as "0000:3B:00.0", or 0 if Linux does not
// tell. Tests give another `root` for /sys.
double pci_bandwidth(std::string_view bus_id, const std::filesystem::path& root = "/");

}  // namespace einfold::gpu
