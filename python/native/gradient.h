// The binding of gradients.
#pragma once

#include <nanobind/nanobind.h>

namespace einfold::python {

void bind_gradient(nanobind::module_& module, bool (*interrupted)());

}  // namespace einfold::python
