// The binding of decompose.
#pragma once

#include <nanobind/nanobind.h>

namespace einfold::python {

void bind_decompose(nanobind::module_& module, bool (*interrupted)());

}  // namespace einfold::python
