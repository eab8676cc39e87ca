#include "machine/node_share.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/errors.h"
#include "base/json.h"
#include "base/parallel.h"
#include "machine/binding.h"
#include "ranks/launcher.h"

namespace einfold {
namespace {

struct Identity {
  std::string uuid, bus_id;
};

Identity identity_of(DeviceId id) {
  const Device device(id);
  einfold_device_identity identity{};
  device.check(device.table().identify(id.ordinal, &identity), "say which it is");
  return {std::data(identity.uuid), std::data(identity.bus_id)};
}

std::string uuid_of(DeviceId id) { return id.is_cpu() ? "host" : identity_of(id).uuid; }

bool names_devices(const Settings& settings, const Demand& demand) {
  return settings.devices.place ? !settings.devices.ordinals.empty()
                                : demand.operand_gpu.has_value();
}

std::vector<DeviceId> picked(const std::vector<DeviceId>& visible, const std::vector<int>& places) {
  std::vector<DeviceId> devices;
  devices.reserve(places.size());
  for (const int place : places) devices.push_back(visible[place]);
  return devices;
}

// Gathers `text` from this node's ranks. Also returns this rank's index among them.
std::pair<std::vector<std::string>, int> gather_on_node(Group& group, const std::string& text) {
  std::vector<std::string> all = group.gather_text(text);
  std::pair<std::vector<std::string>, int> found;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (rank == group.rank()) found.second = count_of(found.first);
    if (group.node_of(rank) == group.node_of(group.rank())) found.first.push_back(all[rank]);
  }
  return found;
}

// Ranks that see the same GPUs divide them. A rank that the launcher bound to its own keeps them.
std::vector<DeviceId> bound_devices(const std::vector<DeviceId>& visible, Group& group) {
  std::string names;
  std::string nearness;
  for (const DeviceId device : visible) {
    names += uuid_of(device) + ",";
    const bool matters = visible.size() > 1 && group.size() > 1;
    nearness += !matters || is_near_gpu(identity_of(device).bus_id.c_str()) ? '1' : '0';
  }
  names += ";";
  const auto [texts, own] = gather_on_node(group, names + nearness);
  std::vector<std::vector<bool>> near;
  size_t place = 0;
  for (int i = 0; i < count_of(texts); ++i) {
    if (!texts[i].starts_with(names)) continue;
    if (i == own) place = near.size();
    near.emplace_back();
    for (const char flag : texts[i].substr(names.size())) near.back().push_back(flag == '1');
  }
  return picked(visible, deal_gpus(near)[place]);
}

Index cores_key() {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  sched_getaffinity(0, sizeof cores, &cores);
  const std::string_view bytes(reinterpret_cast<const char*>(&cores), sizeof cores);
  return static_cast<Index>(std::hash<std::string_view>{}(bytes) >> 12U);  // exact in JSON
}

// One memory of the node, as its ranks see it together.
struct NodeMemory {
  Index free = size_limit;
  Index kept = 0;
  Index total = 0;
  int sharers = 0;

  Index bytes() const { return total > 0 ? std::min(free + kept, total) : free + kept; }
};

// Keyed by GPU UUID, by "host", and by cores_key(), whose entry counts the ranks on the same cores.
std::map<std::string, NodeMemory> gather_memories(const NodeShare& node_share, Group& group,
                                                  const Demand& demand) {
  std::map<std::string, DeviceId> own{{"host", DeviceId{}}};
  for (const DeviceId device : node_share.devices) own[uuid_of(device)] = device;
  // A GPU's first use takes memory for the vendor's runtime, so all ranks do that before measuring.
  for (const auto& [uuid, device] : own) Device(device).describe();
  group.roll_call();
  Json mine{{concat(cores_key()), {0, 0, 0}}};
  for (const auto& [uuid, device] : own) {
    const einfold_device_info info = Device(device).describe();
    mine[uuid] = {info.free_bytes, demand.cached_bytes(device), info.total_bytes};
  }
  std::map<std::string, NodeMemory> memories;
  for (const std::string& text : gather_on_node(group, format_json(mine)).first) {
    const Json parsed = parse_json(text, "a rank's memory");
    for (const auto& [uuid, numbers] : parsed.items()) {
      NodeMemory& memory = memories[uuid];
      memory = {std::min(memory.free, numbers[0].get<Index>()),
                memory.kept + numbers[1].get<Index>(), numbers[2].get<Index>(), memory.sharers + 1};
    }
  }
  return memories;
}

}  // namespace

NodeShare share_by_launcher(std::vector<DeviceId> visible, const Settings& settings,
                            const Demand& demand) {
  const std::optional<Launcher> launcher = find_launcher();
  if (!launcher) return {std::move(visible)};
  const int ranks = std::max(launcher->local_size, 1);
  const bool has_all_cores =
      available_threads() >= static_cast<int>(std::thread::hardware_concurrency());
  NodeShare node_share{visible, 1, ranks, has_all_cores ? ranks : 1};
  if (names_devices(settings, demand) || visible.front().is_cpu()) return node_share;
  // Where Slurm binds, each task sees only some of the node's GPUs.
  const char* on_node = launcher->is_slurm ? std::getenv("SLURM_GPUS_ON_NODE") : nullptr;
  const Index gpus = count_of(visible);
  const Index node_gpus =
      std::max(gpus, on_node == nullptr ? 0 : std::strtol(on_node, nullptr, 10));
  node_share.device_sharers = static_cast<int>(ceil_div(ranks, node_gpus));
  const Index takers = launcher->local_size == 0 ? gpus : ceil_div(ranks * gpus, node_gpus);
  const std::vector all_near(takers, std::vector(gpus, true));
  node_share.devices = picked(visible, deal_gpus(all_near)[launcher->local_rank % takers]);
  return node_share;
}

Settings with_node_share(Settings settings, Group& group, const Demand& demand) {
  const std::vector<DeviceId> visible = visible_devices(settings, demand);
  const NodeShare by_launcher = share_by_launcher(visible, settings, demand);
  NodeShare node_share{bound_devices(visible, group)};
  int on_node = 0;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (group.node_of(rank) == group.node_of(group.rank())) ++on_node;
  }
  // The node may have ranks outside this group, which are to have their GPUs and memory too.
  const bool has_other_ranks = by_launcher.host_sharers > on_node;
  if (has_other_ranks && !names_devices(settings, demand)) node_share.devices = by_launcher.devices;

  std::map<std::string, NodeMemory> memories = gather_memories(node_share, group, demand);
  Index most_ranks = 1;
  for (const DeviceId device : node_share.devices) {
    if (device.is_cpu()) continue;
    const NodeMemory& memory = memories[uuid_of(device)];
    if (settings.device_memory && settings.device_memories.empty()) {
      check_amount(*settings.device_memory, memory.bytes(), "device-memory", device.name());
    }
    most_ranks = has_other_ranks && !settings.device_memory ? by_launcher.device_sharers : 1;
    node_share.device_sharers = std::max(node_share.device_sharers, memory.sharers);
    node_share.device_free = std::min(node_share.device_free.value_or(size_limit),
                                      memory.bytes() / std::max<Index>(memory.sharers, most_ranks));
  }
  const NodeMemory& host = memories["host"];
  if (settings.host_memory) {
    check_amount(*settings.host_memory, host.bytes(), "host-memory", group.host_of(group.rank()));
  }
  most_ranks = has_other_ranks && !settings.host_memory ? by_launcher.host_sharers : 1;
  node_share.host_sharers = host.sharers;
  node_share.host_free = host.bytes() / std::max<Index>(host.sharers, most_ranks);
  node_share.thread_sharers =
      std::max(memories[concat(cores_key())].sharers, by_launcher.thread_sharers);

  if (settings.device_memory) settings.device_memory->bytes /= node_share.device_sharers;
  for (MemoryAmount& each : settings.device_memories) each.bytes /= node_share.device_sharers;
  if (settings.host_memory) settings.host_memory->bytes /= node_share.host_sharers;
  settings.node_share = std::make_shared<const NodeShare>(std::move(node_share));
  settings.comm.reset();
  return settings;
}

int sharers_of(const Settings& settings, Tier tier) {
  if (!settings.node_share) return 1;
  return tier == Tier::device ? settings.node_share->device_sharers
                              : settings.node_share->host_sharers;
}

void explain_shares(const Settings& settings, const std::function<void()>& work) {
  try {
    work();
  } catch (const Shortage& shortage) {
    const int sharers = sharers_of(settings, shortage.tier);
    if (sharers == 1 || shortage.needed() >= size_limit / sharers) throw;
    const Index needed = shortage.needed() * sharers;
    throw shortage.of_whole(concat("Those figures are one rank's. ", sharers, " ranks share the ",
                                   shortage.tier == Tier::device ? "GPU" : "node",
                                   " and its budget, so give the option ", sharers,
                                   " times as much: ", format_bytes(needed), "."),
                            needed, shortage.available() * sharers);
  }
}

}  // namespace einfold
