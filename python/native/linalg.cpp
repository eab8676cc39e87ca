#include "linalg.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "einfold/linalg.hpp"
#include "tensors.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;
using linalg::Problem;

// For each result: its shape, its type, and whether its matrices are best column-major.
nb::list describe(const Problem& problem, const Tensors& operands, const Options& options) {
  const std::vector<Tensor> results = [&] {
    const nb::gil_scoped_release unlocked;  // ranks wait for each other
    return linalg::describe_results(problem, operands.all(), options);
  }();
  nb::list described;
  for (const Tensor& result : results) {
    const bool by_columns = !result.strides.empty() && result.strides.back() != 1;
    described.append(nb::make_tuple(shape_in_python(result), name_of(result.dtype), by_columns));
  }
  return described;
}

}  // namespace

void bind_linalg(nb::module_& module, bool (*interrupted)()) {
  using namespace nb::literals;
  nb::class_<Problem>(module, "Problem")
      .def(
          "__init__",
          [](Problem* self, int operation, bool upper, bool full, bool with_status,
             decltype(Problem::subset) subset, std::optional<double> rcond) {
            new (self) Problem{
                static_cast<linalg::Operation>(operation), upper, full, with_status, subset, rcond};
          },
          "operation"_a, "upper"_a = false, "full"_a = false, "with_status"_a = false,
          "subset"_a = nb::none(), "rcond"_a = nb::none())
      .def("describe", describe)
      .def(
          "dry_run",
          [](const Problem& problem, const Tensors& operands, const Options& options) {
            return linalg::dry_run(problem, operands.all(), {}, options);
          },
          nb::call_guard<nb::gil_scoped_release>())
      .def("run",
           [interrupted](const Problem& problem, const Tensors& operands, const nb::list& outs,
                         const Options& options, std::uintptr_t stream) {
             Tensors results;
             for (const nb::handle out : outs) results.add(out, true);
             const nb::gil_scoped_release unlocked;
             // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks hand out streams as integers.
             const RunControl control{reinterpret_cast<void*>(stream), interrupted};
             return linalg::run(problem, operands.all(), results.all(), options, control);
           });
}

}  // namespace einfold::python
