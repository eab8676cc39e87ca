// einfold._core: the C++ interface as it is. The Python package makes it pleasant.
#include <nanobind/nanobind.h>
#include <nanobind/stl/complex.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "arrays.h"
#include "decompose.h"
#include "doctor.h"
#include "einfold/einfold.hpp"
#include "einfold/structure.hpp"
#include "gil.h"
#include "gradient.h"
#include "kernels.h"
#include "linalg.h"
#include "ranks.h"
#include "tensors.h"
#include "xla.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

void raise_in_python(const Error& error) {
  if (error.status() == EINFOLD_ERROR_INTERRUPTED && PyErr_Occurred() != nullptr) return;
  const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
  const nb::module_ errors = nb::module_::import_("einfold._errors");
  const nb::object text =
      errors.attr("in_keywords")(nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "replace")));
  nb::object exception;
  if (const auto* budget = dynamic_cast<const BudgetError*>(&error)) {
    exception = errors.attr("BudgetError")(text, budget->needed(), budget->available());
  } else if (dynamic_cast<const UnknownOptionError*>(&error) != nullptr) {
    exception = errors.attr("UnknownOptionError")(text);
  } else if (dynamic_cast<const UnfinishedPathError*>(&error) != nullptr) {
    exception = errors.attr("UnfinishedPathError")(text);
  } else {
    exception = errors.attr("from_status")(static_cast<int>(error.status()), text);
  }
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise_in_python(error);
  }
}

// Runs Python's signal handlers. One that raises leaves its exception set, for raise_in_python().
bool interrupted() {
  const WithGil gil;
  return PyErr_CheckSignals() != 0;
}

nb::tuple shape_and_type(const Tensor& tensor) {
  return nb::make_tuple(shape_in_python(tensor), name_of(tensor.dtype));
}

using Factor = std::complex<double>;

RunControl control_in(std::uintptr_t stream, Factor alpha = 1, Factor beta = 0) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks hand out streams as integers.
  void* const handle = reinterpret_cast<void*>(stream);
  return {handle, interrupted, {alpha.real(), alpha.imag()}, {beta.real(), beta.imag()}};
}

Plan make_plan(const Subscripts& subscripts, const Tensors& operands, const Options& options,
               nb::handle out, Factor alpha = 1, Factor beta = 0) {
  Tensors output;
  if (!out.is_none()) output.add(out, true);
  const WithoutGil unlocked;
  return {subscripts, operands.all(), options, output.all().empty() ? nullptr : output.all().data(),
          control_in(0, alpha, beta)};
}

Report run_plan(const Plan& plan, const Tensors& operands, nb::handle out, std::uintptr_t stream,
                Factor alpha, Factor beta) {
  Tensors output;
  output.add(out, true);
  const WithoutGil unlocked;
  return plan.run(operands.all(), output.all().front(), control_in(stream, alpha, beta));
}

// The output comes last.
Report run_at(const Plan& plan, const nb::sequence& sources, std::uintptr_t stream) {
  const std::vector<void*> addresses = addresses_of(sources);
  const std::span<void* const> all = addresses;
  const WithoutGil unlocked;
  return plan.run(all.first(all.size() - 1), all.back(), control_in(stream));
}

// os.environ is slower, and misses putenv().
const char* configured_text() {
  const char* text = std::getenv("EINFOLD_CONFIG");
  return text == nullptr ? "" : text;
}

// Whether the tensor is dense, with its last axis fastest or with its first.
bool is_dense(const Tensor& tensor, bool first_is_fastest) {
  const size_t rank = tensor.strides.size();
  std::int64_t dense = 1;
  for (size_t i = 0; i < rank; ++i) {
    const size_t axis = first_is_fastest ? i : rank - 1 - i;
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != dense) return false;
    dense *= tensor.shape[axis];
  }
  return true;
}

// Contracts arrays that need no preparation, into a new array in C order. make_result(shape, dtype,
// like) gives that, its address and the stream. Returns the result and the report; or None if the
// call may be collective, if an array needs preparation, or if the result is to follow operands
// that are all in Fortran's order.
nb::object einsum_plain(const Subscripts& subscripts, const nb::sequence& sources,
                        const Options& options, bool follows_operands, nb::handle make_result,
                        nb::handle like) {
  if (std::strstr(configured_text(), "--comm") != nullptr) return nb::none();
  const std::optional<Tensors> operands = Tensors::of_plain(sources);
  if (!operands) return nb::none();
  const Plan plan = make_plan(subscripts, *operands, options, nb::none());
  const auto are_all_dense = [&](bool first_is_fastest) {
    return std::ranges::all_of(
        operands->all(), [&](const Tensor& tensor) { return is_dense(tensor, first_is_fastest); });
  };
  if (follows_operands && plan.result().shape.size() > 1 && are_all_dense(true) &&
      !are_all_dense(false))
    return nb::none();
  const auto made = nb::cast<nb::tuple>(
      make_result(shape_in_python(plan.result()), name_of(plan.result().dtype), like));
  std::vector<const void*> addresses(operands->all().size());
  std::ranges::transform(operands->all(), addresses.begin(), &Tensor::data);
  void* out = address_of(made[1]);
  const RunControl control = control_in(nb::cast<std::uintptr_t>(made[2]));
  Report report = [&] {
    const WithoutGil unlocked;
    return plan.run(addresses, out, control);
  }();
  return nb::make_tuple(made[0], std::move(report));
}

// All that a plan depends on beside the arguments.
nb::bytes configuration() { return nb::bytes(configured_text()); }

void bind_inputs(nb::module_& module) {
  using Term = Subscripts::Term;
  nb::class_<Subscripts>(module, "Subscripts")
      .def(nb::init<std::string_view>())
      .def(nb::init<std::vector<Term>, std::optional<Term>>(), "inputs"_a, "output"_a.none())
      .def_ro("inputs", &Subscripts::inputs)
      .def_ro("output", &Subscripts::output)
      .def_rw("names", &Subscripts::names)
      .def_rw("path", &Subscripts::path)
      .def_rw("sliced", &Subscripts::sliced)
      .def("copy", [](const Subscripts& self) { return self; });
  module.attr("ELLIPSIS") = Subscripts::ellipsis;

  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def("set", [](Options& options, std::string_view name, const nb::bytes& value) {
        options.set(name, {value.c_str(), value.size()});
      });

  nb::class_<Tensors>(module, "Operands")
      .def("__init__",
           [](Tensors* self, const nb::list& sources) { new (self) Tensors(Tensors::of(sources)); })
      .def_static("of_plain", &Tensors::of_plain)
      .def("describe",
           [](const Tensors& self) {
             nb::list all;
             for (const Tensor& tensor : self.all()) {
               const auto& shape = tensor.is_block() ? tensor.whole_shape : tensor.shape;
               all.append(shape_and_type({.dtype = tensor.dtype, .shape = shape}));
             }
             return all;
           })
      .def("types", [](const Tensors& self) {
        std::string codes;
        for (const Tensor& tensor : self.all()) codes += static_cast<char>(tensor.dtype);
        return nb::bytes(codes.data(), codes.size());
      });
}

}  // namespace
}  // namespace einfold::python

NB_MODULE(_core, module) {  // NOLINT: the macro's own code
  using namespace einfold;
  using namespace einfold::python;
  nb::register_exception_translator(translate);
  nb::set_leak_warnings(false);
  bind_inputs(module);

  nb::class_<Report>(module, "Report")
      .def_ro("exponent", &Report::exponent)
      .def("json", &Report::json)
      .def("text", [](const Report& report) {
        const std::string text = report.text();
        return nb::bytes(text.data(), text.size());
      });

  nb::class_<Plan>(module, "Plan")
      .def("result", [](const Plan& plan) { return shape_and_type(plan.result()); })
      .def("report", &Plan::report)
      .def("json", &Plan::json)
      .def("save", [](const Plan& plan, const nb::bytes& path) { plan.save(path.c_str()); })
      .def("save_html",
           [](const Plan& plan, const nb::bytes& path) { plan.save_html(path.c_str()); })
      .def("run", run_plan, "operands"_a, "out"_a, "stream"_a, "alpha"_a = 1, "beta"_a = 0)
      .def("run_at", run_at);

  module.def("einsum_plain", einsum_plain);
  module.def("plan", make_plan, "subscripts"_a, "operands"_a, "options"_a, "out"_a.none(),
             "alpha"_a = 1, "beta"_a = 0);
  module.def("describe_result",
             [](const Subscripts& subscripts, const Tensors& operands, const Options& options) {
               const Tensor result = [&] {
                 const WithoutGil unlocked;
                 return describe_result(subscripts, operands.all(), options);
               }();
               return shape_and_type(result);
             });
  module.def("result_symmetry", [](const Subscripts& subscripts, const Tensors& operands) {
    return format_symmetry(result_symmetry(subscripts, operands.all()));
  });
  module.def("packed_shape", [](const std::vector<std::int64_t>& shape, std::string_view symmetry) {
    return packed_shape(shape, parse_symmetry(symmetry));
  });
  module.def("configuration", configuration);
  module.def("layouts_of", layouts_of);
  bind_linalg(module, interrupted);
  bind_arrays(module, interrupted);
  bind_decompose(module, interrupted);
  bind_gradient(module, interrupted);
  bind_doctor(module);
  bind_kernels(module, interrupted);
  bind_xla(module);
  bind_ranks(module);
  module.def("read_network", [](const nb::bytes& path) {
    const Network network = read_network(path.c_str());
    return nb::make_tuple(network.subscripts, network.shapes, name_of(network.dtype));
  });
  module.def("release_memory", release_memory, nb::call_guard<WithoutGil>());
  module.def("version", einfold_version);
}
