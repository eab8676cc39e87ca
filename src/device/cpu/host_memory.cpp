#include "device/cpu/host_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/text.h"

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
    if (const auto limit = read_number(folder / files.limit); limit && *limit < size_limit) {
      Index used = read_number(folder / files.usage).value_or(0);
      for (const char* cache : {"active_file ", "inactive_file "}) {
        used -= read_number(folder / "memory.stat", concat(files.stat_prefix, cache)).value_or(0);
      }
      host.cgroup = std::min(host.cgroup, *limit);
      host.free = std::min(host.free, *limit - used);
    }
    if (!group.has_relative_path()) return;
  }
}

}  // namespace

HostLimits host_limits(const fs::path& root) {
  const Index page = sysconf(_SC_PAGESIZE);
  const auto available = read_number(root / "proc/meminfo", "MemAvailable:");
  HostLimits host{.total = sysconf(_SC_PHYS_PAGES) * page,
                  .free = available ? *available * KiB : sysconf(_SC_AVPHYS_PAGES) * page};

  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = split(line, ':');
    if (fields.size() < 3) continue;
    if (fields[1].empty()) {
      heed_cgroup(root, version_2, fields[2], host);
    } else if (fields[1].find("memory") != std::string::npos) {
      heed_cgroup(root, version_1, fields[2], host);
    }
  }

  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < size_limit) {
    const Index mapped = read_number(root / "proc/self/statm").value_or(0) * page;
    host.address_space = static_cast<Index>(limit.rlim_cur);
    host.free = std::min(host.free, host.address_space - mapped);
  }
  host.free = std::max<Index>(host.free, 0);
  return host;
}

}  // namespace einfold::cpu
