// How much of the host this process may still take.
#pragma once

#include <filesystem>

#include "base/sizes.h"

namespace einfold::cpu {

struct HostLimits {
  Index total = 0;
  Index cgroup = size_limit;  // the tightest of the enclosing ones
  Index address_space = size_limit;

  // The least of what the kernel calls available, and what the two limits above leave.
  Index free = 0;
};

// Tests give another `root` for /proc and /sys.
HostLimits host_limits(const std::filesystem::path& root = "/");

// The cores' worth of time that the tightest enclosing cgroup allows, rounded up, or size_limit.
Index cpu_quota(const std::filesystem::path& root = "/");

inline Index free_host_memory(const std::filesystem::path& root = "/") {
  return host_limits(root).free;
}

}  // namespace einfold::cpu
