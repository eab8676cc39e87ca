// What work costs, planned or counted.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "device/device.h"

namespace einfold {

// Doubles, because a plan may describe work far beyond 2^63. Ranks exchange these as bytes.
struct Figures {
  double flops = 0;
  double bytes_to_device = 0;  // over the host link, as is the next
  double bytes_from_device = 0;
  double bytes_between_devices = 0;
  double bytes_sent = 0;  // to other ranks
  double estimated_seconds = 0;

  double peak_device_bytes = 0;  // the largest over the GPUs
  double peak_host_bytes = 0;
  double scratch_bytes = 0;

  // Adds work that follows the work so far, and is done that many times.
  void add(const Figures& later, double times = 1) {
    flops += times * later.flops;
    bytes_to_device += times * later.bytes_to_device;
    bytes_from_device += times * later.bytes_from_device;
    bytes_between_devices += times * later.bytes_between_devices;
    bytes_sent += times * later.bytes_sent;
    estimated_seconds += times * later.estimated_seconds;
    peak_device_bytes = std::max(peak_device_bytes, later.peak_device_bytes);
    peak_host_bytes = std::max(peak_host_bytes, later.peak_host_bytes);
    scratch_bytes = std::max(scratch_bytes, later.scratch_bytes);
  }

  // Adds memory that is held during all of the work.
  void hold(const Figures& held) {
    peak_device_bytes += held.peak_device_bytes;
    peak_host_bytes += held.peak_host_bytes;
    scratch_bytes += held.scratch_bytes;
  }
  void hold(DeviceId where, Index bytes) {
    double& peak = where.is_cpu() ? peak_host_bytes : peak_device_bytes;
    (where.place == Place::file ? scratch_bytes : peak) += static_cast<double>(bytes);
  }

  bool operator==(const Figures&) const = default;
};

struct Usage : Figures {
  std::vector<std::string> devices{};  // the devices that get work; a GPU may appear twice
  std::vector<std::string> methods{};

  void add(const Usage& later, double times = 1) {
    Figures::add(later, times);
    merge(devices, later.devices);
    merge(methods, later.methods);
  }

  // Multiset union: each name ends up in `names` at least as often as it is in `more`.
  static void merge(std::vector<std::string>& names, const std::vector<std::string>& more) {
    for (const std::string& name : more) {
      if (std::ranges::count(names, name) < std::ranges::count(more, name)) names.push_back(name);
    }
  }

  bool operator==(const Usage&) const = default;
};

}  // namespace einfold
