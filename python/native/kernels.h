// einfold._core.kernels: users' kernels, for the module einfold.kernels.
#pragma once

#include <nanobind/nanobind.h>

namespace einfold::python {

void bind_kernels(nanobind::module_& core, bool (*interrupted)());

}  // namespace einfold::python
