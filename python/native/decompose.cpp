#include "decompose.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "einfold/decompose.hpp"
#include "gil.h"
#include "tensors.h"

namespace einfold::python {

namespace nb = nanobind;

void bind_decompose(nb::module_& module, bool (*interrupted)()) {
  nb::class_<Decomposition>(module, "Decomposition")
      .def(nb::init<>())
      .def_rw("method", &Decomposition::method)
      .def_rw("max_extent", &Decomposition::max_extent)
      .def_rw("abs_cutoff", &Decomposition::abs_cutoff)
      .def_rw("rel_cutoff", &Decomposition::rel_cutoff)
      .def_rw("discarded_weight_cutoff", &Decomposition::discarded_weight_cutoff)
      .def_rw("normalization", &Decomposition::normalization)
      .def_rw("partition", &Decomposition::partition)
      .def_rw("iterations", &Decomposition::iterations)
      .def_rw("contracts", &Decomposition::contracts)
      .def(
          "dry_run",
          [](const Decomposition& how, std::string_view subscripts, const Tensors& operands,
             const Options& options) {
            return decompose_dry_run(subscripts, operands.all().at(0), how, options);
          },
          nb::call_guard<WithoutGil>())
      .def("run", [interrupted](const Decomposition& how, std::string_view subscripts,
                                const Tensors& operands, const nb::callable& make_factor,
                                const Options& options, std::uintptr_t stream) {
        Tensors factors;
        const auto allocate = [&](einfold_factor factor, const Tensor& wanted) {
          const WithGil locked;
          const bool is_c_order = std::ranges::is_sorted(wanted.strides, std::greater{});
          factors.add(make_factor(static_cast<int>(factor), shape_in_python(wanted),
                                  is_c_order ? nb::none() : nb::cast(wanted.strides),
                                  name_of(wanted.dtype)),
                      true);
          return factors.all().back();
        };
        const auto [info, report] = [&] {
          const WithoutGil unlocked;
          // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks hand out streams as integers.
          const RunControl control{reinterpret_cast<void*>(stream), interrupted};
          return decompose(subscripts, operands.all(), how, allocate, options, control);
        }();
        return nb::make_tuple(report, info.full_extent, info.reduced_extent, info.discarded_weight);
      });
}

}  // namespace einfold::python
