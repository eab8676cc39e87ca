// The bindings of einfold/linalg.hpp.
#pragma once

#include <nanobind/nanobind.h>

namespace einfold::python {

// `interrupted` is polled during long runs.
void bind_linalg(nanobind::module_& module, bool (*interrupted)());

}  // namespace einfold::python
