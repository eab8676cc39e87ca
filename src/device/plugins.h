// Finds the table of each kind of device: the CPU's is built in, the others are loaded on first use
// from the folder "einfold" beside the core library.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "einfold/plugin.h"
#include "einfold/tensor.hpp"

namespace einfold {

inline constexpr std::array plugin_places{Place::cuda, Place::hip, Place::sim};

std::string_view backend_name(Place place);

// Why the plug-in cannot be loaded, with what to do on a last line of its own; or empty.
const std::string& plugin_failure(Place place);

// Where the plug-in of that name would be, such as "sim" or "openmpi".
std::string plugin_path(std::string_view name);

// Throws, with the loader's own reason, if the plug-in cannot be loaded.
const einfold_device_table& device_table(Place place);

struct DeviceCensus {
  int count = 0;
  std::string reason{};  // why there are none
};
DeviceCensus count_devices(Place place);

// The kind of this machine's GPUs: hip if there are only AMD's, and otherwise cuda.
Place gpu_place();

}  // namespace einfold
