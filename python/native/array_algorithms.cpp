#include "einfold/array_algorithms.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "gil.h"

namespace einfold::python {
namespace {

struct AlgorithmCall {
  arrays::Scope scope = scope_in_force();
  WithoutGil unlocked;
};

}  // namespace

void bind_array_algorithms(nanobind::module_& module) {
  const nanobind::call_guard<AlgorithmCall> call;
  module.def("extract", arrays::extract, call);
  module.def("apply_at", arrays::apply_at, call);
  module.def("bincount", arrays::bincount, nanobind::arg(), nanobind::arg().none(), nanobind::arg(),
             call);
  module.def("sort", arrays::sort, call);
  module.def("argsort", arrays::argsort, call);
  module.def("lexsort", arrays::lexsort, call);
  module.def("searchsorted", arrays::searchsorted, call);
  module.def("correlate", arrays::correlate, call);
  module.def(
      "fft",
      [](int kind, const Array& array, int axis, std::int64_t length, double scale) {
        return arrays::fft(static_cast<arrays::Fourier>(kind), array, axis, length, scale);
      },
      call);
}

}  // namespace einfold::python
