// The order of the doctor's examination, and the options in force.
#include <algorithm>
#include <map>

#include "base/parallel.h"
#include "base/text.h"
#include "device/plugins.h"
#include "doctor/steps.h"
#include "einfold/ranks.hpp"
#include "machine/node_share.h"
#include "ranks/join.h"
#include "ranks/launcher.h"
#include "runtime/memory.h"

namespace einfold::examination {
namespace {

constexpr std::string_view option_remedy = "Correct that option, or leave it out.";

// An option that is set, and by what.
struct Given {
  std::string value;
  std::string origin;
};
using GivenOptions = std::map<std::string, Given, std::less<>>;

void add_layer(const OptionLayer& layer, GivenOptions& given) {
  for (const auto& [name, value] : layer.options.values()) given[name] = {value, layer.origin};
}

// The default values on this machine, for the options that have a default.
Options::Values defaults_on(const std::optional<Machine>& machine) {
  Options::Values values{{"devices", "auto"},
                         {"precision", "full"},
                         {"on-pin-failure", "error"},
                         {"scratch", scratch_folder({})}};
  if (!machine) return values;
  values["threads"] = concat(machine->threads);
  values["host-memory"] = format_bytes(machine->host_budget);
  if (!machine->is_cpu()) values["device-memory"] = format_bytes(machine->device_budget);
  return values;
}

void list_options(GivenOptions given, const std::optional<Machine>& machine, Notes& notes) {
  for (const auto& [name, value] : defaults_on(machine)) given.insert({name, {value, "default"}});
  Json facts = Json::object();
  for (const auto& [name, option] : given) {
    notes.row(facts.empty() ? "options" : "",
              concat("--", name, " ", option.value, "  (", option.origin, ")"));
    facts[name] = {{"value", option.value}, {"source", option.origin}};
  }
  notes.facts["options"] = std::move(facts);
}

// Resolves "auto" here, so that a broken GPU gives one finding, and no extra warning from the log.
Settings with_devices_named(Settings settings) {
  if (!settings.devices.place) {
    settings.devices.place = count_devices(gpu_place()).count > 0 ? gpu_place() : Place::host;
  }
  // Fall back to the CPU silently: examine_plugins() has reported why there is no device.
  if (settings.devices.place != Place::host && count_devices(*settings.devices.place).count == 0) {
    settings.devices = {Place::host};
  }
  return settings;
}

// This rank's devices. With several ranks, also stores the node's share in `settings`.
std::vector<DeviceId> claim_devices(Settings& settings, Group& group, const Demand& demand,
                                    Notes& notes) {
  if (group.size() > 1) {
    notes.attempt("options", option_remedy, [&] {
      group.together([&] { settings = with_node_share(settings, group, demand); });
    });
  }
  if (settings.node_share) return settings.node_share->devices;
  std::vector<DeviceId> devices;
  notes.attempt("options", option_remedy, [&] {
    devices = share_by_launcher(visible_devices(settings, demand), settings, demand).devices;
  });
  return devices;
}

std::optional<Machine> machine_with(const std::vector<DeviceId>& gpus, Settings settings,
                                    const Demand& demand, Notes& notes) {
  settings.scratch = settings.checkpoint = "";  // examine_scratch() checks the folder
  if (gpus.empty()) {
    settings.devices = {Place::host};
    settings.node_share.reset();
  } else if (settings.devices.ordinals.empty() && !find_launcher()) {
    for (const DeviceId gpu : gpus) settings.devices.ordinals.push_back(gpu.ordinal);
  }
  std::optional<Machine> machine;
  notes.attempt("options", option_remedy, [&] { machine = discover_machine(settings, demand); });
  return machine;
}

}  // namespace
}  // namespace einfold::examination

namespace einfold {

Diagnosis doctor_with(const std::vector<OptionLayer>& layers) {
  using namespace examination;
  Notes notes;
  GivenOptions given;
  Settings settings;
  const bool is_configured = notes.attempt("options", "Correct EINFOLD_CONFIG, or unset it.", [&] {
    add_layer({"EINFOLD_CONFIG", Options::configured()}, given);
  });
  Options options;
  for (const OptionLayer& layer : layers) {
    add_layer(layer, given);
    for (const auto& [name, value] : layer.options.values()) options.set(name, value);
  }
  if (is_configured) settings = *resolve_settings(options);
  if (!given.contains("comm") && Ranks::launched_as().has_value()) settings.comm = world_comm;

  examine_host(notes);
  examine_scratch(scratch_folder(settings), notes);
  examine_plugins(settings, notes);
  const std::shared_ptr<Group> group = meet_ranks(settings.comm, notes);

  const Demand demand{.cached_bytes = cached_bytes};
  settings = with_devices_named(std::move(settings));
  const std::vector<DeviceId> devices = claim_devices(settings, *group, demand, notes);
  const std::vector<DeviceId> gpus = examine_gpus(devices, notes);
  const std::optional<Machine> machine = machine_with(gpus, settings, demand, notes);
  list_options(given, machine, notes);
  try_locking(notes);
  if (is_configured) run_trials(gpus, settings, notes);
  compare_ranks(
      *group, machine.value_or(Machine{.devices = devices, .threads = available_threads()}), notes);

  Diagnosis diagnosis{notes.is_healthy(), notes.json(), notes.text(), group->rank()};
  const auto fault = std::ranges::find(notes.findings, "mpi", &Finding::subject);
  if (group->mpi() == nullptr && fault != notes.findings.end()) {
    diagnosis.rank = find_launcher().value_or(Launcher{}).rank;
    diagnosis.why_cut_off = concat(fault->problem, "\n  ", fault->remedy);
  }
  return diagnosis;
}

Diagnosis doctor(const Options& options) { return doctor_with({{"call", options}}); }

}  // namespace einfold
