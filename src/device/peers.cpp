#include "device/peers.h"

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"
#include "base/probe_table.h"
#include "device/plugins.h"

namespace einfold {
namespace {

std::string_view split_mode() {
  const char* text = std::getenv("EINFOLD_SPLIT_GPU");
  const std::string_view mode = text == nullptr ? "" : text;
  if (!mode.empty() && mode != "peer" && mode != "host")
    fail_value("EINFOLD_SPLIT_GPU is '", mode, "', but must be peer or host.");
  return mode;
}

}  // namespace

bool are_peers(DeviceId device, DeviceId other) {
  if (device.place != other.place || device.is_cpu()) return false;
  if (device.ordinal == other.ordinal) return split_mode() != "host";
  if (other.ordinal == DeviceId::several) return true;  // a forecast, with no stripes to look at
  bool can = false;
  const einfold_probe_table& probe = *device_table(device.place).probe;
  return probe.can_access_peer(device.ordinal, other.ordinal, &can) == 0 && can;
}

std::vector<DeviceId> gpus_of(Place place, const std::vector<int>& ordinals) {
  std::vector<DeviceId> gpus;
  for (const int ordinal : ordinals) {
    const auto repeats = static_cast<int>(std::ranges::count(gpus, ordinal, &DeviceId::ordinal));
    gpus.push_back({place, ordinal, repeats > 0 && !split_mode().empty() ? repeats : 0});
  }
  return gpus;
}

}  // namespace einfold
