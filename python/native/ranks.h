// Binds Ranks.
#pragma once

#include <nanobind/nanobind.h>

namespace einfold::python {

void bind_ranks(nanobind::module_& module);

}  // namespace einfold::python
