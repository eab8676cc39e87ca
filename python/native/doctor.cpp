#include "doctor.h"

#include <cstring>

#include "einfold/doctor.hpp"
#include "einfold/log.h"
#include "gil.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;

// Paths and the vendor's messages may be in any encoding.
nb::object lenient_text(const char* text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "replace"));
}

void log_in_python(einfold_log_level level, const char* text, void* /*user*/) {
  if (!nb::is_alive()) return;
  const WithGil gil;
  const nb::error_scope pending;  // such as a KeyboardInterrupt on its way out
  nb::module_::import_("einfold._log").attr("handle")(static_cast<int>(level), lenient_text(text));
}

nb::tuple run_doctor(const Options& block, const Options& keywords) {
  Diagnosis diagnosis;
  {
    const WithoutGil unlocked;
    diagnosis = doctor_with({{"einfold.options", block}, {"call", keywords}});
  }
  return nb::make_tuple(lenient_text(diagnosis.json.c_str()), lenient_text(diagnosis.text.c_str()));
}

}  // namespace

void bind_doctor(nb::module_& module) {
  einfold_set_log_handler(log_in_python, nullptr);
  module.def("doctor", run_doctor);
}

}  // namespace einfold::python
