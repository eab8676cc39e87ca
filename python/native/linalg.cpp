#include "linalg.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "einfold/linalg.hpp"
#include "gil.h"
#include "tensors.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;
using linalg::Problem;

// For each result: its shape, its type, and whether its matrices are best column-major.
nb::list describe(const Problem& problem, const Tensors& operands, const Options& options) {
  const std::vector<Tensor> results = [&] {
    const WithoutGil unlocked;  // ranks wait for each other
    return linalg::describe_results(problem, operands.all(), options);
  }();
  nb::list described;
  for (const Tensor& result : results) {
    const bool by_columns = !result.strides.empty() && result.strides.back() != 1;
    described.append(nb::make_tuple(shape_in_python(result), name_of(result.dtype), by_columns));
  }
  return described;
}

// `function` is given the eigenvalues' bytes. It returns those of the complex values, or None once
// it has kept an exception for the caller. The Problem keeps it alive.
linalg::SpectralFunction function_from(nb::handle function) {
  if (function.is_none()) return {};
  return [function](std::span<const double> w, std::span<std::complex<double>> values) {
    const WithGil locked;
    try {
      const nb::object found = function(nb::bytes(w.data(), w.size_bytes()));
      if (nb::isinstance<nb::bytes>(found) && nb::len(found) == values.size_bytes()) {
        const auto bytes = std::as_writable_bytes(values);
        std::memcpy(bytes.data(), nb::borrow<nb::bytes>(found).data(), bytes.size());
        return;
      }
    } catch (const nb::python_error&) {  // only Ctrl-C can pass the function's own handler
      throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
    }
    throw Error(EINFOLD_ERROR_VALUE, "the function of the eigenvalues failed.");
  };
}

// A cached call. Each run supplies the addresses of its tensors.
struct Repeated {
  Problem problem;
  std::vector<Tensor> operands, results;
  Options options;
};

Tensors results_in(const nb::list& outs) {
  Tensors results;
  for (const nb::handle out : outs) results.add(out, true);
  return results;
}

Report run_in(const Repeated& call, std::uintptr_t stream, bool (*interrupted)()) {
  const WithoutGil unlocked;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks hand out streams as integers.
  const RunControl control{reinterpret_cast<void*>(stream), interrupted};
  return linalg::run(call.problem, call.operands, call.results, call.options, control);
}

}  // namespace

void bind_linalg(nb::module_& module, bool (*interrupted)()) {
  using namespace nb::literals;
  nb::class_<Problem>(module, "Problem")
      .def(
          "__init__",
          [](Problem* self, int operation, bool upper, bool full, bool with_status,
             decltype(Problem::subset) subset, std::optional<double> rcond, int transpose,
             bool unit_diagonal, nb::handle function) {
            new (self) Problem{static_cast<linalg::Operation>(operation),
                               upper,
                               full,
                               with_status,
                               subset,
                               rcond,
                               static_cast<linalg::Transpose>(transpose),
                               unit_diagonal,
                               function_from(function)};
          },
          "operation"_a, "upper"_a = false, "full"_a = false, "with_status"_a = false,
          "subset"_a = nb::none(), "rcond"_a = nb::none(), "transpose"_a = 0,
          "unit_diagonal"_a = false, "function"_a = nb::none(), nb::keep_alive<1, 10>())
      .def("describe", describe)
      .def(
          "dry_run",
          [interrupted](const Problem& problem, const Tensors& operands, const Options& options) {
            return linalg::dry_run(problem, operands.all(), {}, options,
                                   {.should_stop = interrupted});
          },
          nb::call_guard<WithoutGil>())
      .def("run",
           [interrupted](const Problem& problem, const Tensors& operands, const nb::list& outs,
                         const Options& options, std::uintptr_t stream) {
             const Tensors results = results_in(outs);
             return run_in({problem, operands.all(), results.all(), options}, stream, interrupted);
           })
      .def("repeated", [](const Problem& problem, const Tensors& operands, const nb::list& outs,
                          const Options& options) {
        return Repeated{problem, operands.all(), results_in(outs).all(), options};
      });

  // The operands' addresses come first. Each call works on a copy, since threads share the
  // original.
  nb::class_<Repeated>(module, "RepeatedProblem")
      .def("run_at",
           [interrupted](Repeated call, const nb::sequence& sources, std::uintptr_t stream) {
             const std::vector<void*> addresses = addresses_of(sources);
             if (addresses.size() != call.operands.size() + call.results.size()) {
               throw nb::value_error("a repeated call has another number of arrays.");
             }
             auto address = addresses.begin();
             for (Tensor& operand : call.operands) operand.data = *address++;
             for (Tensor& result : call.results) result.data = *address++;
             return run_in(call, stream, interrupted);
           });
}

}  // namespace einfold::python
