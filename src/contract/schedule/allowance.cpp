#include "contract/schedule/allowance.h"

#include <algorithm>

namespace einfold {

Allowance::Allowance(const Machine& machine)
    : working(machine.is_cpu() ? machine.host_budget : machine.usable_device_bytes()),
      beside_work(machine.is_cpu() ? Rest::host : Rest::device),
      partials(machine.durable ? Rest::scratch : Rest::host) {
  const Index spare = std::max<Index>(working - least_tiled_bytes, 0);
  if (machine.is_cpu()) {
    // Tiles of a gigabyte are as efficient as any.
    rest = {0, std::min(spare, std::max(working / 2, working - GiB)), machine.scratch_budget};
  } else {
    staging = std::clamp(machine.host_budget / 4 / machine.device_count(), least_staging_bytes,
                         most_staging_bytes);
    rest = {machine.device_count() == 1 ? std::min(spare, working / 4) : 0,
            std::max<Index>(machine.host_budget - (staging * machine.device_count()), 0),
            machine.scratch_budget};
  }
  if (machine.durable) rest = {0, 0, machine.scratch_budget};
}

DeviceId location_of(Rest place, const Machine& machine) {
  if (place == Rest::device) return machine.devices.front();
  return {place == Rest::host ? Place::host : Place::file, 0};
}

}  // namespace einfold
