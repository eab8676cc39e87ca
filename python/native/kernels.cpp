#include "kernels.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <span>

#include "einfold/kernels.hpp"
#include "gil.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;
using arrays::Extents;

std::vector<kernels::Operand> declared_operands(const nb::list& given) {
  std::vector<kernels::Operand> operands;
  for (const nb::handle each : given) {
    operands.push_back({nb::cast<Array>(each[0]), nb::cast<bool>(each[1]), nb::cast<bool>(each[2]),
                        nb::cast<Extents>(each[3])});
  }
  return operands;
}

// The tile's place, and each array's patch with its halo.
void call_on_tile(const nb::callable& function, const einfold_tile& tile) {
  const WithGil locked;
  const auto extents = [&](const auto& all) {
    return Extents(std::begin(all), std::begin(all) + tile.rank);
  };
  const Extents origin = extents(tile.origin);
  const Extents whole = extents(tile.whole_shape);
  nb::list patches;
  for (const einfold_tile_array& array : std::span(tile.arrays).first(tile.array_count)) {
    const Extents halo = extents(array.halo);
    const Extents strides = extents(array.strides);
    Extents shape = extents(tile.shape);
    auto address = reinterpret_cast<std::intptr_t>(array.data);
    for (int axis = 0; axis < tile.rank; ++axis) {
      const std::int64_t before = std::min(halo[axis], origin[axis]);
      shape[axis] = before + std::min(shape[axis] + halo[axis], whole[axis] - origin[axis]);
      address -= before * strides[axis] * size_of(static_cast<DType>(array.dtype));
    }
    patches.append(nb::make_tuple(address, shape, strides));
  }
  function(nb::make_tuple(origin, extents(tile.shape), whole), patches);
}

}  // namespace

void bind_kernels(nb::module_& core, bool (*interrupted)()) {
  nb::module_ module = core.def_submodule("kernels");
  nb::class_<kernels::Module>(module, "Module")
      .def("__init__",
           [](kernels::Module* self, const std::vector<nb::bytes>& given) {
             std::vector<std::string> paths;
             for (const nb::bytes& path : given) paths.emplace_back(path.c_str());
             new (self) kernels::Module(paths);
           })
      .def("devices", &kernels::Module::devices);
  module.def("launch", [interrupted](const kernels::Module& compiled, const std::string& name,
                                     const nb::list& declared, const nb::list& numbers,
                                     const Extents& tile, int threads, int blocks, int shared_bytes,
                                     const Options& options) {
    const std::vector<kernels::Operand> operands = declared_operands(declared);
    std::vector<kernels::Parameter> parameters;
    for (const nb::handle number : numbers) {
      nb::isinstance<nb::int_>(number) ? parameters.emplace_back(nb::cast<std::int64_t>(number))
                                       : parameters.emplace_back(nb::cast<double>(number));
    }
    const arrays::Scope scope(options, interrupted);
    const WithoutGil unlocked;
    kernels::launch(compiled, name, operands, parameters, {tile, threads, blocks, shared_bytes});
  });
  module.def("launch_on_host", [interrupted](const nb::callable& function, const nb::list& declared,
                                             const Extents& tile, const Options& options) {
    const std::vector<kernels::Operand> operands = declared_operands(declared);
    const arrays::Scope scope(options, interrupted);
    const WithoutGil unlocked;
    kernels::launch([&](const einfold_tile& each) { call_on_tile(function, each); }, operands,
                    tile);
  });
}

}  // namespace einfold::python
