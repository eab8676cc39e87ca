#include "machine/discover.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/errors.h"
#include "base/parallel.h"
#include "device/cpu/host_limits.h"
#include "device/peers.h"
#include "device/plugins.h"
#include "device/presence.h"
#include "machine/gpus.h"
#include "machine/node_share.h"
#include "machine/option_values.h"

namespace einfold {
namespace {

// The default budgets, as shares of free memory. The host's is lower, since other programs use it.
constexpr MemoryAmount default_device_share{.share = 0.9};
constexpr MemoryAmount default_host_share{.share = 0.8};

std::vector<DeviceId> devices_of(Place place, std::vector<int> ordinals, int count) {
  if (ordinals.empty()) {
    for (int ordinal = 0; ordinal < count; ++ordinal) ordinals.push_back(ordinal);
  }
  return gpus_of(place, ordinals);
}

std::vector<DeviceId> automatic_devices(const Settings& settings, const Demand& demand) {
  if (demand.operand_gpu && demand.operand_gpu->ordinal != DeviceId::several)
    return {*demand.operand_gpu};
  if (const char* simulated = std::getenv("EINFOLD_SIM_AUTO"))
    return devices_of(Place::sim,
                      OptionText{"devices", concat("sim:", simulated)}.devices().ordinals, 0);
  const Place place = gpu_place();
  const int gpus = count_devices(place).count;
  if (gpus > 0) return devices_of(place, {}, gpus);
  if (!demand.forecast) warn_if_a_gpu_is_idle();
  return {demand.forecast && settings.device_memory ? DeviceId{Place::cuda, 0} : DeviceId{}};
}

bool exists(DeviceId device) { return device.ordinal < count_devices(device.place).count; }

NodeShare share_for(const Settings& settings, const Demand& demand) {
  const bool stays_on_cpu =
      !settings.devices.place && !demand.operand_gpu && demand.small && !settings.device_memory;
  if (settings.node_share) {
    NodeShare node_share = *settings.node_share;
    if (stays_on_cpu) node_share.devices = {DeviceId{}};
    return node_share;
  }
  std::vector<DeviceId> visible =
      stays_on_cpu ? std::vector{DeviceId{}} : visible_devices(settings, demand);
  if (demand.forecast) return {std::move(visible)};
  NodeShare node_share = share_by_launcher(std::move(visible), settings, demand);
  if (!settings.devices.place && !demand.operand_gpu)
    node_share.devices = usable_or_cpu(node_share.devices);
  return node_share;
}

// A container may show all of a node's cores, and pause every thread once its quota is spent.
int default_threads(const NodeShare& node_share) {
  static const Index quota = cpu::cpu_quota();
  const int sharers = node_share.thread_sharers;
  return static_cast<int>(
      std::max<Index>(std::min<Index>(available_threads(), quota) / sharers, 1));
}

Index checked_budget(const MemoryAmount& amount, Index free, std::string_view option,
                     std::string_view owner, const Demand& demand) {
  if (!demand.forecast) check_amount(amount, free, option, owner);
  return amount.of(free);
}

// What is free once the caller has allocated the result, which no budget covers.
Index free_beside_result(DeviceId device, Index free, const Demand& demand) {
  if (demand.forecast || device != demand.operand_gpu.value_or(DeviceId{})) return free;
  // On a GPU this is no error: the caller's allocator may already have the result's memory pooled.
  if (!device.is_cpu()) return std::max(free - demand.unallocated_result, free / 8);
  if (demand.unallocated_result <= free) return free - demand.unallocated_result;
  throw BudgetError(
      concat("the result takes ", format_bytes(demand.unallocated_result), ", but the host has ",
             format_bytes(free),
             " free.\n  Give a .npy file as the output, or let it overwrite an input."),
      demand.unallocated_result, free);
}

Index host_free_bytes(const NodeShare& node_share, const Demand& demand) {
  return free_beside_result(
      DeviceId{}, node_share.host_free ? *node_share.host_free : free_bytes(DeviceId{}, demand),
      demand);
}

// The most that the default budget of a GPU may take of memory that is also the host's.
Index room_beside_host(const Settings& settings, const Demand& demand,
                       const NodeShare& node_share) {
  const Index free = host_free_bytes(node_share, demand);
  const Index left = settings.host_memory ? free - settings.host_memory->of(free) : free / 2;
  return std::max<Index>(left, 0) / count_of(node_share.devices) /
         (node_share.host_free ? 1 : node_share.host_sharers);
}

std::vector<Gpu> describe_gpus(const Settings& settings, const Demand& demand,
                               const NodeShare& node_share) {
  const std::vector<DeviceId>& devices = node_share.devices;
  const std::vector<MemoryAmount>& listed = settings.device_memories;
  if (!listed.empty() && listed.size() != devices.size()) {
    fail_value("--device-memory lists ", listed.size(), " budgets, but this process has ",
               counted(count_of(devices), "GPU"), ". Give one for all, or one for each.");
  }
  std::vector<Gpu> gpus;
  for (const DeviceId device : devices) {
    const einfold_device_info info = exists(device) ? Device(device).describe() : reference_gpu();
    const Index sharers = std::ranges::count(devices, device.ordinal, &DeviceId::ordinal);
    Index cached = 0;
    for (int repeat = 0; repeat < sharers; ++repeat)
      cached += demand.cached_bytes({device.place, device.ordinal, repeat});
    const Index free = node_share.device_free.value_or(info.free_bytes + cached);
    const Index takers = sharers * (node_share.device_free ? 1 : node_share.device_sharers);
    Index budget = 0;
    if (settings.device_memory) {
      const std::string owner = concat(device.name(), " (", std::data(info.model), ")",
                                       sharers > 1 ? ", each time," : "");
      budget = checked_budget(listed.empty() ? *settings.device_memory : listed[gpus.size()],
                              free / sharers, "device-memory", owner, demand);
    } else {
      Index room = free_beside_result(device, free, demand) / takers;
      if (info.shares_host_memory != 0)
        room = std::min(room, room_beside_host(settings, demand, node_share));
      budget = default_device_share.of(room);
    }
    gpus.push_back({device, info, budget, exists(device)});
  }
  return gpus;
}

void describe_scratch(const Settings& settings, const Demand& demand, Machine& machine) {
  machine.scratch = scratch_folder(settings);
  machine.durable = !settings.checkpoint.empty();
  if (machine.durable) machine.scratch = settings.checkpoint;
  if (demand.forecast) return;
  std::error_code error;
  // A checkpoint's folder is made by the run. Until then, the space is that of its nearest parent.
  std::filesystem::path folder = std::filesystem::absolute(machine.scratch, error);
  while (machine.durable && folder.has_relative_path() && !std::filesystem::exists(folder, error)) {
    folder = folder.parent_path();
  }
  if (!is_directory(folder, error) && (machine.durable || !settings.scratch.empty())) {
    fail_setup(machine.durable ? "--checkpoint " : "--scratch ", machine.scratch,
               " is not a folder. Create it, or name another.");
  }
  machine.scratch_budget = free_space_in(folder);
}

}  // namespace

std::vector<DeviceId> visible_devices(const Settings& settings, const Demand& demand) {
  if (!settings.devices.place) return automatic_devices(settings, demand);
  const Place place = *settings.devices.place;
  if (place == Place::host) return {DeviceId{}};
  const DeviceCensus census = count_devices(place);
  std::vector<DeviceId> devices =
      devices_of(place, settings.devices.ordinals, std::max(census.count, 1));
  if (demand.forecast) return devices;
  if (census.count == 0) {
    fail_setup("--devices names ", backend_name(place), ", which is not usable: ", census.reason,
               "\n  Use --devices cpu, or leave the option out.");
  }
  for (const DeviceId device : devices) {
    if (exists(device)) continue;
    fail_setup("--devices names ", device.name(), ", but this process sees ",
               counted(census.count, "such device"), ". Use ordinals below ", census.count, ".");
  }
  return devices;
}

void check_amount(const MemoryAmount& amount, Index free, std::string_view option,
                  std::string_view owner) {
  const Index budget = amount.of(free);
  if (budget <= free) return;
  const Index advice = default_device_share.of(free) / MiB;
  throw BudgetError(concat("--", option, " ", format_bytes(budget), " is more than ", owner,
                           " can give: ", format_bytes(free), " are free.\n  Use --", option, " ",
                           advice, "MiB or less, or leave it out."),
                    budget, free);
}

std::string scratch_folder(const Settings& settings) {
  if (!settings.scratch.empty()) return settings.scratch;
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

Index free_space_in(const std::string& folder) {
  std::error_code error;
  const auto space = std::filesystem::space(folder, error);
  return error ? 0 : static_cast<Index>(std::min<std::uintmax_t>(space.available, size_limit));
}

Index free_bytes(DeviceId device, const Demand& demand) {
  return Device(device).describe().free_bytes + demand.cached_bytes(device);
}

Machine discover_machine(const Settings& settings, const Demand& demand) {
  const NodeShare node_share = share_for(settings, demand);
  Machine machine{.devices = node_share.devices};
  machine.threads = settings.threads > 0 ? settings.threads : default_threads(node_share);
  machine.warn_on_pin_failure = settings.warn_on_pin_failure;
  machine.store_chunk_bytes = demand.store_chunk_bytes;
  machine.sparse_bytes = demand.sparse_bytes;
  machine.rates = cpu_rates(machine.threads);
  Index taken_by_gpus = 0;
  if (!machine.is_cpu()) {
    std::vector<Gpu> gpus = describe_gpus(settings, demand, node_share);
    // Ranks have dealt their node's GPUs already, and each needs all of its own.
    if (!settings.devices.place && settings.device_memories.empty() && !settings.node_share)
      keep_helpful(gpus);
    put_gpus(gpus, machine);
    for (const Gpu& gpu : gpus) taken_by_gpus += gpu.info.shares_host_memory != 0 ? gpu.budget : 0;
  }

  const Index sharers = node_share.host_free ? 1 : node_share.host_sharers;
  const Index free = host_free_bytes(node_share, demand);
  if (settings.host_memory) {
    machine.host_budget = settings.host_memory->of(free);
    if (!demand.forecast) {
      check_amount({.bytes = machine.host_budget}, std::max<Index>(free - taken_by_gpus, 0),
                   "host-memory",
                   taken_by_gpus > 0 ? "the host, which shares its memory with the GPU's budget,"
                                     : "the host");
    }
  } else {
    machine.host_budget =
        default_host_share.of(std::max<Index>((free / sharers) - taken_by_gpus, 0));
  }
  describe_scratch(settings, demand, machine);
  return machine;
}

}  // namespace einfold
