#include "device/cpu/host_limits.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <optional>
#include <sstream>

#include "base/text.h"
#include "device/cpu/blas_library.h"

namespace einfold::cpu {
namespace {

namespace fs = std::filesystem;

// The number after `key` at the start of a line; with no key, the file's first number.
std::optional<Index> read_number(const fs::path& file, std::string_view key = "") {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (!line.starts_with(key)) continue;
    std::istringstream rest(line.substr(key.size()));
    if (Index value = 0; rest >> value) return value;
  }
  return std::nullopt;
}

// Room for the stacks of the threads that load, compute and store.
constexpr Index stacks_bytes = 32 * MiB;

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};
constexpr CgroupFiles version_1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                "memory.usage_in_bytes", "total_"};
constexpr CgroupFiles version_2{"sys/fs/cgroup", "memory.max", "memory.current", ""};

// A batch system sets its limit on some ancestor of the task's own group.
void heed_cgroup(const fs::path& root, const CgroupFiles& files, fs::path group, HostLimits& host) {
  for (;; group = group.parent_path()) {
    const fs::path folder = root / files.mount / group.relative_path();
    // Above memory.high the kernel does not kill, but throttles the process nearly to a halt.
    const Index limit = std::min(read_number(folder / files.limit).value_or(size_limit),
                                 read_number(folder / "memory.high").value_or(size_limit));
    if (limit < size_limit) {
      Index used = read_number(folder / files.usage).value_or(0);
      for (const char* cache : {"active_file ", "inactive_file "}) {
        used -= read_number(folder / "memory.stat", concat(files.stat_prefix, cache)).value_or(0);
      }
      host.cgroup = std::min(host.cgroup, limit);
      host.free = std::min(host.free, limit - used);
    }
    if (!group.has_relative_path()) return;
  }
}

// Calls `visit` with the path of this process's group in version 2, or in version 1's hierarchy
// of this controller.
void visit_cgroups(const fs::path& root, std::string_view controller,
                   const std::function<void(const fs::path& group, bool is_version_2)>& visit) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3) continue;
    if (fields[1].empty() || std::ranges::count(split(fields[1], ','), controller) > 0)
      visit(fields[2], fields[1].empty());
  }
}

}  // namespace

HostLimits host_limits(const fs::path& root) {
  const Index page = sysconf(_SC_PAGESIZE);
  const auto available = read_number(root / "proc/meminfo", "MemAvailable:");
  HostLimits host{.total = sysconf(_SC_PHYS_PAGES) * page,
                  .free = available ? *available * KiB : sysconf(_SC_AVPHYS_PAGES) * page};

  visit_cgroups(root, "memory", [&](const fs::path& group, bool is_version_2) {
    heed_cgroup(root, is_version_2 ? version_2 : version_1, group, host);
  });

  // `ulimit -d` counts the private mappings that can be written, and `ulimit -v` all.
  for (const auto& [resource, key] :
       {std::pair(RLIMIT_AS, "VmSize:"), std::pair(RLIMIT_DATA, "VmData:")}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= size_limit) continue;
    const auto most = static_cast<Index>(limit.rlim_cur);
    const Index left = most - (read_number(root / "proc/self/status", key).value_or(0) * KiB);
    host.address_space = std::min(host.address_space, most);
    host.free = std::min(host.free, left - blas_share_of(left) - std::min(left / 2, stacks_bytes));
  }
  host.free = std::max<Index>(host.free, 0);
  return host;
}

Index cpu_quota(const fs::path& root) {
  Index cores = size_limit;
  visit_cgroups(root, "cpu", [&](fs::path group, bool is_version_2) {
    for (bool is_top = false; !is_top; group = group.parent_path()) {
      is_top = !group.has_relative_path();
      const fs::path folder =
          root / (is_version_2 ? "sys/fs/cgroup" : "sys/fs/cgroup/cpu") / group.relative_path();
      Index quota = read_number(folder / "cpu.cfs_quota_us").value_or(0);
      Index period = read_number(folder / "cpu.cfs_period_us").value_or(0);
      std::ifstream(folder / "cpu.max") >> quota >> period;  // "max" reads as 0
      if (quota > 0 && period > 0) cores = std::min(cores, ceil_div(quota, period));
    }
  });
  return cores;
}

}  // namespace einfold::cpu
