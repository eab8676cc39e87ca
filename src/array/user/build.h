// One file of a user's module, and what it was built for, which its own bytes tell.
#pragma once

#include <optional>

#include "base/module_table.h"
#include "einfold/tensor.hpp"

namespace einfold::kernels {

struct Build {
  ModuleImage image;
  std::optional<Place> runs_on{};  // Place::host stands for the simulated GPUs too
  std::string title{};             // for errors: "heat.cubin (a cubin for sm_80)"

  bool suits(Place place) const { return runs_on == (place == Place::sim ? Place::host : place); }
};

// Throws unless it is a whole module of a known kind. The vendors' loaders take no size, and would
// read past the end of one that was cut short.
Build read_build(const std::string& path);

// How to make a build for such a device.
std::string_view command_for(Place place);

}  // namespace einfold::kernels
