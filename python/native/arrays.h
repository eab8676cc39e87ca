// einfold._core.arrays: einfold::Array, for the package einfold.numpy.
#pragma once

#include <nanobind/nanobind.h>

#include "einfold/array.hpp"

namespace einfold::python {

void bind_arrays(nanobind::module_& core, bool (*interrupted)());

// The options in force, for a call that holds the GIL.
arrays::Scope scope_in_force();
void bind_array_algorithms(nanobind::module_& module);

// A capsule that keeps the array alive. `shared` is what its share() gave.
nanobind::object to_dlpack(const Array& array, const Tensor& shared, bool is_versioned);

}  // namespace einfold::python
