// Binds the doctor, and sends the library's warnings and log lines to Python.
#pragma once

#include <nanobind/nanobind.h>

namespace einfold::python {

void bind_doctor(nanobind::module_& module);

}  // namespace einfold::python
