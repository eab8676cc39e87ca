#include "machine/gpus.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/text.h"
#include "device/peers.h"

namespace einfold {
namespace {

// A product's traffic falls with the root of its tiles' memory, and from here on it is hidden.
constexpr Index ample_tile_bytes = 4 * GiB;

bool are_all_peers(const std::vector<Gpu>& gpus) {
  return std::ranges::all_of(gpus, [&](const Gpu& gpu) {
    return std::ranges::all_of(gpus, [&](const Gpu& other) {
      return gpu.id == other.id || !gpu.exists || !other.exists || are_peers(gpu.id, other.id);
    });
  });
}

}  // namespace

void keep_helpful(std::vector<Gpu>& gpus) {
  struct Bar {
    Index budget;
    double flops;

    bool admits(const Gpu& gpu) const {
      return gpu.budget >= budget && gpu.info.float32_flops >= flops;
    }
  };
  Bar best{};
  double best_merit = 0;
  for (const Gpu& smallest : gpus) {
    for (const Gpu& slowest : gpus) {
      const Bar bar{smallest.budget, slowest.info.float32_flops};
      const auto count = std::ranges::count_if(gpus, [&](const Gpu& g) { return bar.admits(g); });
      const double merit = static_cast<double>(count) * bar.flops *
                           std::sqrt(static_cast<double>(std::min(bar.budget, ample_tile_bytes)));
      if (merit > best_merit) std::tie(best, best_merit) = std::pair(bar, merit);
    }
  }
  std::erase_if(gpus, [&](const Gpu& gpu) {
    if (best.admits(gpu)) return false;
    log_info(gpu.id.name(), " (", std::data(gpu.info.model), ", with ", format_bytes(gpu.budget),
             ") is left out, since it would slow the other GPUs. Name it in --devices to use it.");
    return true;
  });
}

void put_gpus(const std::vector<Gpu>& gpus, Machine& machine) {
  machine.devices.clear();
  machine.rates = gpu_rates(gpus.front().info);
  machine.is_hopper = true;
  double peer_bandwidth = HUGE_VAL;
  for (const Gpu& gpu : gpus) {
    machine.devices.push_back(gpu.id);
    machine.device_budget = std::min(machine.device_budget, gpu.budget);
    const Rates own = gpu_rates(gpu.info);
    for (const auto rate : {&Rates::float32_flops, &Rates::float64_flops, &Rates::memory_bandwidth,
                            &Rates::link_bandwidth}) {
      machine.rates.*rate = std::min(machine.rates.*rate, own.*rate);
    }
    machine.is_hopper = machine.is_hopper && gpu.info.is_hopper != 0;
    peer_bandwidth =
        std::min(peer_bandwidth, std::max(gpu.info.peer_bandwidth, own.link_bandwidth));
  }
  machine.peer_bandwidth = are_all_peers(gpus) ? peer_bandwidth : 0;

  bool are_equal = true;
  for (const Gpu& gpu : gpus) {
    const GpuSurplus& surplus = machine.surpluses.emplace_back(GpuSurplus{
        gpu.budget - machine.device_budget, gpu.info.float32_flops / machine.rates.float32_flops,
        gpu.info.float64_flops / machine.rates.float64_flops});
    are_equal = are_equal && surplus.budget == 0 && surplus.float32_speed == 1 &&
                surplus.float64_speed == 1;
  }
  if (are_equal) machine.surpluses.clear();
}

}  // namespace einfold
