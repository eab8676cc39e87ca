#include "array/tally.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"

namespace einfold::arrays {

void Tally::add_pass(const Context& context, std::span<const DeviceId> workers, double device_bytes,
                     double host_bytes) {
  if (passes++ == 0) start = std::chrono::steady_clock::now();
  ranks = std::max(ranks, context.ranks);
  if (context.rank == 0) report_path = context.settings.report_path;
  const auto raise = [](double& peak, const Share& share, double beside) {
    if (share.account == nullptr) return;
    peak = std::max(peak, static_cast<double>(used_bytes(*share.account)) + beside);
  };
  raise(figures.peak_device_bytes, context.device, device_bytes);
  raise(figures.peak_host_bytes, context.host, host_bytes);
  for (const DeviceId worker : workers) {
    if (std::ranges::count(devices, worker) < std::ranges::count(workers, worker)) {
      devices.push_back(worker);
    }
  }
}

Report Tally::report() const {
  Report result = figures;
  result.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  std::vector<std::string> names;
  for (const DeviceId device : devices) names.push_back(device.name());
  const Json members{{"operation", "arrays"},
                     {"passes", passes},
                     {"tiles", tiles},
                     {"ssa_path", Json::array()},
                     {"sliced", Json::array()},
                     {"flops", result.flops},
                     {"peak_device_bytes", static_cast<Index>(result.peak_device_bytes)},
                     {"peak_host_bytes", static_cast<Index>(result.peak_host_bytes)},
                     {"bytes_to_device", result.bytes_to_device},
                     {"bytes_from_device", result.bytes_from_device},
                     {"devices", names},
                     {"ranks", ranks},
                     {"bytes_sent", bytes_sent},
                     {"seconds", *result.seconds}};
  const std::string text =
      concat("work on arrays, on ", join(names, ", "), "\n\npasses          ", passes,
             "\ndevice memory   ", format_bytes(result.peak_device_bytes), "\nhost memory     ",
             format_bytes(result.peak_host_bytes), "\ntraffic         ",
             format_bytes(result.bytes_to_device), " in, ", format_bytes(result.bytes_from_device),
             " out\n");
  result.summary =
      std::make_shared<const Report::Summary>(Report::Summary{format_json(members), text});
  return result;
}

Tally& tally() {
  static auto* const instance = new Tally;
  return *instance;
}

}  // namespace einfold::arrays
