// The handlers through which a program compiled by XLA calls einfold, for einfold.jax.
#pragma once

#include <nanobind/nanobind.h>

namespace einfold::python {

// It binds nothing in a build that had no jaxlib to take the header from.
void bind_xla(nanobind::module_& module);

}  // namespace einfold::python
