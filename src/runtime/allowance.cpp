#include "runtime/allowance.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace einfold {

Index staging_allowance(Index bytes, int devices) {
  return std::clamp(bytes / devices, 4 * KiB, 96 * MiB);
}

StagingShape staging_for(Index largest, Index allowance, int threads, int devices) {
  // A chunk of this size is long enough for the link, and short enough to stay in a core's cache.
  constexpr Index best_chunk_bytes = MiB;
  // Pinning is slow, so small jobs all ask for the same chunks, and keep those of the job before.
  constexpr Index least_chunk_bytes = 64 * KiB;
  if (largest == 0) return {};
  const auto rounded = static_cast<Index>(std::bit_ceil(static_cast<size_t>(largest)));
  const Index chunk = std::min(std::clamp(rounded, least_chunk_bytes, best_chunk_bytes),
                               round_down(allowance / 4, 256));
  return {chunk, static_cast<int>(std::min({ceil_div(threads, devices), ceil_div(rounded, chunk),
                                            allowance / 4 / chunk}))};
}

Allowance::Allowance(const Machine& machine)
    : working(machine.is_cpu() ? machine.usable_host_bytes() : machine.usable_device_bytes()),
      beside_work(machine.is_cpu() ? Tier::host : Tier::device),
      partials(machine.durable ? Tier::scratch : Tier::host) {
  const Index spare = std::max<Index>(working - least_tiled_bytes, 0);
  if (machine.is_cpu()) {
    // Tiles gain nothing beyond 1 GiB, so intermediates may take the remainder.
    rest = {0, std::min(spare, std::max(working / 2, working - GiB)), machine.scratch_budget};
  } else {
    staging = staging_allowance(machine.usable_host_bytes() / 4, machine.device_count());
    rest = {machine.device_count() == 1 ? std::min(spare, working / 4) : 0,
            std::max<Index>(machine.usable_host_bytes() - (staging * machine.device_count()), 0),
            machine.scratch_budget};
  }
  if (machine.durable) rest = {0, 0, machine.scratch_budget};
}

std::vector<double> resting_shares(std::span<const Index> rooms, Index bytes) {
  std::vector<double> sizes(rooms.begin(), rooms.end());
  std::vector<int> order(rooms.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int device) { return rooms[device]; });
  const auto total = static_cast<double>(std::max<Index>(bytes, 1));
  const auto count = static_cast<double>(rooms.size());
  const double spare = (std::reduce(sizes.begin(), sizes.end()) - total) / count;
  const double kept = std::min(sizes[order.front()] / 2, spare);
  double left = total;
  double takers = count;
  for (const int device : order) {
    const double taken = std::min(left / takers--, sizes[device] - kept);
    left -= taken;
    sizes[device] = taken / total;
  }
  return sizes;
}

DeviceId location_of(Tier place, const Machine& machine) {
  if (place == Tier::device) {
    const DeviceId first = machine.devices.front();
    return machine.device_count() == 1 ? first : DeviceId{first.place, DeviceId::several};
  }
  return {place == Tier::host ? Place::host : Place::file, 0};
}

}  // namespace einfold
