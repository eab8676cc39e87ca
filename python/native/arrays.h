// einfold._core.arrays: einfold::Array, for the package einfold.numpy.
#pragma once

#include <nanobind/nanobind.h>

#include "einfold/array.hpp"

namespace einfold::python {

void bind_arrays(nanobind::module_& core, bool (*interrupted)());

// The options in force. For a BriefCall, the state releases the GIL before work that may be long.
const std::shared_ptr<const arrays::Scope::State>& state_in_force(bool is_for_brief_call);

// Whether it is an integer of Python or of NumPy, but no bool.
bool is_integer_index(nanobind::handle object);

// Nothing unless the key has only integers, slices, None and at most one ellipsis.
std::optional<Array> basic_view(const Array& array, nanobind::handle key);

// The options in force, for a call that holds the GIL.
arrays::Scope scope_in_force();
void bind_array_algorithms(nanobind::module_& module);

// A capsule that keeps the array alive. `shared` is what its share() gave.
nanobind::object to_dlpack(const Array& array, const Tensor& shared, bool is_versioned);

}  // namespace einfold::python
