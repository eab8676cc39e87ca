// The plug-ins, their vendors' drivers and libraries, and each GPU.
#include <algorithm>
#include <filesystem>

#include "base/probe_table.h"
#include "base/text.h"
#include "device/plugins.h"
#include "device/presence.h"
#include "doctor/steps.h"
#include "runtime/queues.h"

namespace einfold::examination {
namespace {

std::string version_text(int version) { return concat(version / 1000, ".", version % 1000); }
Json version_json(int version) { return version > 0 ? Json(version_text(version)) : Json(); }

std::string first_line(const std::string& text) { return text.substr(0, text.find('\n')); }

class PluginExamination {
 public:
  PluginExamination(Place place, const Settings& settings, Notes& notes)
      : place_(place),
        name_(backend_name(place)),
        census_(count_devices(place)),
        sign_(sign_of_gpu(place)),
        is_named_(settings.devices.place == place),
        is_wanted_(is_named_ || (!settings.devices.place && place != Place::sim)),
        notes_(notes) {}

  Json run() {
    const std::string path = plugin_path(name_);
    const std::string& failure = plugin_failure(place_);
    std::error_code error;
    const bool is_built = std::filesystem::exists(path, error);
    facts_ = {{"name", name_},
              {"path", path},
              {"built", is_built},
              {"loaded", failure.empty()},
              {"devices", census_.count}};
    if (census_.count == 0) facts_["reason"] = census_.reason;
    if (!failure.empty()) {
      notes_.row(name_, is_built ? "plug-in did not load" : "plug-in not built");
      // A plug-in that lacks only its vendor's runtime is normal on a machine without that GPU.
      const bool is_damaged = is_built && failure.find("Install that library") == std::string::npos;
      const Severity if_unused = is_damaged ? Severity::warning : Severity::note;
      if (is_built || has_a_use()) {
        notes_.find(has_a_use() ? severity() : if_unused, name_, failure, "");
      }
    } else if (const einfold_probe_table* probe = device_table(place_).probe) {
      examine_runtime(*probe);
      examine_libraries(*probe);
    }
    return facts_;
  }

 private:
  bool has_a_use() const { return is_named_ || !sign_.empty(); }

  // A container may see its host's card on the bus, and was perhaps not meant to use it.
  Severity severity() const {
    const bool is_meant = is_named_ || (is_wanted_ && (census_.count > 0 || sign_[0] == '/'));
    return is_meant ? Severity::error : Severity::warning;
  }

  void examine_runtime(const einfold_probe_table& probe) {
    RuntimeFacts runtime;
    probe.describe_runtime(&runtime);
    const std::string devices = counted(census_.count, "device");
    if (runtime.runtime_version == 0) return notes_.row(name_, "plug-in loaded, " + devices);
    const std::string built = version_text(runtime.runtime_version);
    const std::string driver = runtime.driver_version == 0
                                   ? "no driver"
                                   : "driver for " + version_text(runtime.driver_version);
    facts_["runtime_version"] = built;
    facts_["driver_version"] = version_json(runtime.driver_version);
    facts_["architectures"] = runtime.architectures.c_str();
    notes_.row(name_, concat("plug-in loaded, ", devices, ", runtime ", built, ", ", driver));
    notes_.row("", concat("built for ", runtime.architectures.c_str()));
    if (census_.count > 0) return;
    if (runtime.driver_version > 0) notes_.row("", first_line(census_.reason));
    if (!has_a_use()) return;

    std::string remedy =
        "Ask the batch system or the container for a GPU, and see whether the "
        "vendor's own tool (nvidia-smi, rocm-smi) finds it.";
    if (runtime.driver_version == 0) {
      remedy =
          "Install the GPU's driver. Start a container with --gpus all, or Apptainer with --nv.";
    } else if (runtime.driver_version / 1000 < runtime.runtime_version / 1000) {
      remedy =
          concat("Install a driver for version ", built, ", or build einfold with a toolkit of ",
                 "version ", runtime.driver_version / 1000, ".");
    }
    const std::string versions = concat("The runtime is ", built, ", and there is ",
                                        runtime.driver_version == 0 ? "" : "a ", driver, ".");
    notes_.find(severity(), name_,
                concat(sign_.empty() ? "" : concat("this machine has a GPU (", sign_, "), but "),
                       name_, " is not usable: ", first_line(census_.reason), " ", versions),
                remedy);
  }

  void examine_libraries(const einfold_probe_table& probe) {
    Json libraries = Json::array();
    for (int index = 0; index < probe.library_count; ++index) {
      LibraryFacts library;
      const bool is_loaded = probe.describe_library(index, &library) == 0;
      const char* name = library.name.c_str();
      Json facts{{"name", name}, {"loaded", is_loaded}};
      if (is_loaded) {
        facts["version"] = library.version.c_str();
        facts["path"] = library.path.c_str();
        notes_.row("", concat(name, " ", library.version.c_str(), " from ", library.path.c_str()));
      } else {
        const std::string failure = device_table(place_).last_error();
        facts["reason"] = failure;
        notes_.row("", concat(name, " did not load; ", library.purpose.c_str(), " need it"));
        notes_.find(census_.count > 0 ? severity() : Severity::note, name, failure, "Install it.");
      }
      libraries.emplace_back(std::move(facts));
    }
    facts_["libraries"] = std::move(libraries);
  }

  Place place_;
  std::string name_;
  DeviceCensus census_;
  std::string sign_;
  bool is_named_;
  bool is_wanted_;
  Notes& notes_;
  Json facts_ = Json::object();
};

std::vector<std::string> peers_of(const Device& device, const std::vector<DeviceId>& all) {
  std::vector<std::string> peers;
  for (const DeviceId other : all) {
    bool can = false;
    if (other != device.id() &&
        device.table().probe->can_access_peer(device.id().ordinal, other.ordinal, &can) == 0 &&
        can) {
      peers.push_back(other.name());
    }
  }
  return peers;
}

void describe_gpu(DeviceId id, const std::vector<DeviceId>& all, Json& facts, Notes& notes) {
  const Device device(id);
  const einfold_device_info info = device.describe();
  const Index free = info.free_bytes + cached_bytes(id);
  einfold_device_identity identity{};
  device.check(device.table().identify(id.ordinal, &identity), "say which it is");
  CodeFacts code;
  const bool has_code = device.table().probe->describe_code(id.ordinal, &code) == 0;
  const std::vector<std::string> peers = peers_of(device, all);
  facts.update({{"model", std::string(std::data(info.model))},
                {"uuid", std::data(identity.uuid)},
                {"bus_id", std::data(identity.bus_id)},
                {"free_bytes", free},
                {"total_bytes", info.total_bytes},
                {"architecture", code.architecture.c_str()},
                {"machine_code", has_code && code.is_native},
                {"peer_access", peers}});
  notes.row(id.name(), concat(std::data(info.model), ", ", format_bytes(free), " free of ",
                              format_bytes(info.total_bytes)));
  notes.row("", concat(has_code && code.is_native ? "" : "no ", "machine code for ",
                       code.architecture.c_str(), ", peer access to ",
                       peers.empty() ? "none" : join(peers, ", ")));
  if (has_code && !code.is_native) {
    notes.find(Severity::warning, id.name(),
               concat("this build has no machine code for ", code.architecture.c_str(),
                      ", so the driver compiles each kernel at its first use, which is slow."),
               "Build einfold with this GPU in CMAKE_CUDA_ARCHITECTURES.");
  }
  if (free >= info.total_bytes / 2) return;
  notes.find(
      Severity::warning, id.name(),
      concat(id.name(), " has only ", format_bytes(free), " free of ",
             format_bytes(info.total_bytes), ". Other processes or libraries hold the rest."),
      "End them, or choose another GPU with --devices. JAX takes 75% unless "
      "XLA_PYTHON_CLIENT_PREALLOCATE=false.");
}

}  // namespace

void examine_plugins(const Settings& settings, Notes& notes) {
  Json all = Json::array();
  for (const Place place : plugin_places)
    all.push_back(PluginExamination(place, settings, notes).run());
  notes.facts["plugins"] = std::move(all);
}

std::vector<DeviceId> examine_gpus(const std::vector<DeviceId>& devices, Notes& notes) {
  constexpr std::string_view remedy =
      "See what the vendor's own tool (nvidia-smi, rocm-smi) says of it, or choose other "
      "--devices.";
  std::vector<DeviceId> gpus;
  for (const DeviceId id : devices) {
    if (!id.is_cpu() && std::ranges::count(gpus, id) == 0) gpus.push_back(id);
  }
  std::vector<DeviceId> working;
  Json all = Json::array();
  for (const DeviceId id : gpus) {
    std::string obstacle = obstacle_to(id);
    // A second sentence is the plug-in's own remedy.
    if (const size_t end = obstacle.rfind(". "); end != std::string::npos)
      obstacle.insert(end + 1, "\n ");
    if (!obstacle.empty()) {
      notes.find(Severity::error, id.name(), concat(id.name(), " is not usable: ", obstacle),
                 remedy);
    }
    Json facts{{"name", id.name()}, {"usable", obstacle.empty()}};
    einfold_device_info info{};
    if (device_table(id.place).describe(id.ordinal, &info) != 0) {
      notes.row(id.name(), "did not start");
    } else if (notes.attempt(id.name(), remedy, [&] { describe_gpu(id, gpus, facts, notes); }) &&
               obstacle.empty()) {
      working.push_back(id);
    }
    all.emplace_back(std::move(facts));
  }
  if (gpus.empty()) notes.row("gpus", "none in use, so the CPU does the work");
  notes.facts["gpus"] = std::move(all);
  return working;
}

}  // namespace einfold::examination
