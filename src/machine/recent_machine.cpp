#include "machine/recent_machine.h"

#include <chrono>
#include <deque>

#include "base/fork_safe_mutex.h"

namespace einfold {
namespace {

constexpr std::chrono::milliseconds machine_lifetime{100};
constexpr size_t most_recent_machines = 16;

// A default budget below this shows that memory is scarce.
constexpr Index ample_bytes = GiB;

struct RecentMachines {
  struct Entry {
    std::string settings;
    std::optional<DeviceId> operand_gpu;
    bool small;
    std::chrono::steady_clock::time_point expiry;
    std::shared_ptr<const Machine> machine;
  };

  ForkSafeMutex mutex;
  std::deque<Entry> entries;  // the latest first
};

constexpr auto recent_machines = process_wide<RecentMachines>;

}  // namespace

std::shared_ptr<const Machine> recent_machine(const Settings& settings, const Demand& demand) {
  const bool is_shared = !demand.forecast && !demand.store_chunk_bytes &&
                         demand.sparse_bytes == 0 && !settings.node_share &&
                         settings.checkpoint.empty();
  const auto now = std::chrono::steady_clock::now();
  auto& [mutex, entries] = recent_machines();
  if (is_shared) {
    const std::scoped_lock lock(mutex);
    for (const RecentMachines::Entry& entry : entries) {
      if (now < entry.expiry && entry.operand_gpu == demand.operand_gpu &&
          entry.small == demand.small && entry.settings == settings.key) {
        return entry.machine;
      }
    }
  }
  auto machine = std::make_shared<const Machine>(discover_machine(settings, demand));
  if (is_shared && (settings.device_memory || machine->device_budget >= ample_bytes) &&
      (settings.host_memory || machine->host_budget >= ample_bytes)) {
    const std::scoped_lock lock(mutex);
    entries.push_front(
        {settings.key, demand.operand_gpu, demand.small, now + machine_lifetime, machine});
    if (entries.size() > most_recent_machines) entries.pop_back();
  }
  return machine;
}

void forget_recent_machines() {
  auto& [mutex, entries] = recent_machines();
  const std::scoped_lock lock(mutex);
  entries.clear();
}

}  // namespace einfold
