#include "device/plugins.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/errors.h"
#include "base/fork_safe_mutex.h"
#include "base/loader.h"
#include "base/probe_table.h"
#include "base/trace_log.h"
#include "device/cpu/table.h"
#include "device/gpu/vendor_library.h"

namespace einfold {
namespace {

struct Plugin {
  const einfold_device_table* table = nullptr;
  std::string failure{};
};

std::string_view needed_to_build(Place place) {
  if (place == Place::cuda) return " with nvcc on the PATH";
  return place == Place::hip ? " with hipcc on the PATH" : "";
}

// The hip plug-in links no runtime, since two in one process do not know each other's memory. It
// gets the one that a framework has loaded, or else the one that hip_runtime.so is linked with.
Loaded share_hip_runtime() {
  std::string path = gpu::loaded_library("libamdhip64");
  if (path.empty()) path = plugin_path("hip_runtime");
  Loaded runtime = open_library(path);
  if (runtime.handle != nullptr) dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  return runtime;
}

Plugin load(Place place) {
  const std::string path = plugin_path(backend_name(place));
  if (std::error_code error; !std::filesystem::exists(path, error)) {
    return {.failure =
                concat("this build of einfold has no ", backend_name(place), " plug-in (", path,
                       " is missing).\n  Build it again", needed_to_build(place), ".")};
  }
  const Loaded runtime = place == Place::hip ? share_hip_runtime() : Loaded{};
  Loaded library = open_library(path);
  if (library.failure.find("undefined symbol") != std::string::npos && !runtime.failure.empty())
    library = runtime;
  if (library.handle == nullptr) {
    // The loader begins with the file at fault, which may be one that the plug-in needs.
    return {.failure = concat("its plug-in did not load: ", library.failure, ".\n  ",
                              library.failure.starts_with(own_folder())
                                  ? "Install einfold again."
                                  : concat("Install that library, which ", path,
                                           " needs, or put its folder in LD_LIBRARY_PATH."))};
  }
  void* entry = dlsym(library.handle, "einfold_device_plugin");
  const auto* table =
      entry == nullptr ? nullptr : reinterpret_cast<decltype(&einfold_device_plugin)>(entry)();
  if (table == nullptr || table->size != sizeof(einfold_device_table)) {
    return {.failure = concat(path, " is not from this version of einfold.\n  Install it again.")};
  }
  ForkSafeMutex::lock_first_at_fork();
  const einfold_probe_table* probe = table->probe;
  if (probe != nullptr && probe->is_profiled != nullptr && probe->is_profiled()) {
    set_range_markers(probe->push_range, probe->pop_range);
  }
  return {.table = table};
}

const Plugin& plugin(Place place) {
  if (place == Place::cuda) {
    static const Plugin cuda = load(place);
    return cuda;
  }
  if (place == Place::hip) {
    static const Plugin hip = load(place);
    return hip;
  }
  static const Plugin sim = load(Place::sim);
  return sim;
}

}  // namespace

std::string plugin_path(std::string_view name) {
  return concat(own_folder(), "/einfold/", name, ".so");
}

std::string_view backend_name(Place place) {
  switch (place) {
    case Place::cuda: return "cuda";
    case Place::hip: return "hip";
    case Place::sim: return "sim";
    default: return "cpu";
  }
}

const std::string& plugin_failure(Place place) { return plugin(place).failure; }

const einfold_device_table& device_table(Place place) {
  if (place == Place::host) return cpu::table();
  const Plugin& found = plugin(place);
  if (found.table == nullptr) fail_setup(backend_name(place), " is not usable: ", found.failure);
  return *found.table;
}

DeviceCensus count_devices(Place place) {
  const Plugin& found = plugin(place);
  if (found.table == nullptr) return {.reason = found.failure};
  int count = 0;
  if (found.table->count(&count) != 0) return {.reason = found.table->last_error()};
  return {.count = count, .reason = count == 0 ? "no device is visible." : ""};
}

Place gpu_place() {
  // AMD's runtime is slow to load, and finds nothing without this file of its driver.
  static const bool has_amd_driver = std::filesystem::exists("/dev/kfd");
  const bool is_amd = has_amd_driver && count_devices(Place::cuda).count == 0 &&
                      count_devices(Place::hip).count > 0;
  return is_amd ? Place::hip : Place::cuda;
}

}  // namespace einfold
