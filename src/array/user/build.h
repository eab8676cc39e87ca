// One file of a user's module, and its target, as detected from the file's contents.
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

// Throws unless the file is a complete module of a known kind. The vendors' loaders take no size,
// and would read past the end of a truncated file.
Build read_build(const std::string& path);

// The compiler command that builds a module for this kind of device, for error messages.
std::string_view command_for(Place place);

}  // namespace einfold::kernels
