// What the work on arrays has cost since the last report. Only the holder of the Turn touches it.
#pragma once

#include <chrono>

#include "array/context.h"

namespace einfold::arrays {

struct Tally {
  Index passes = 0;
  Index tiles = 0;
  int ranks = 1;
  double bytes_sent = 0;  // by this rank
  Report figures{};
  std::string report_path{};
  std::vector<DeviceId> devices{};
  std::chrono::steady_clock::time_point start{};

  // The bytes are those beside the arrays.
  void add_pass(const Context& context, std::span<const DeviceId> workers, double device_bytes,
                double host_bytes);
  Report report() const;
};

Tally& tally();

}  // namespace einfold::arrays
