#include "arrays.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "array_object.h"
#include "gil.h"
#include "tensors.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using arrays::Extents;
using arrays::Slice;

// The options in force, which are converted only when they change. The objects are never released.
struct InForce {
  PyObject* get = nullptr;  // of the context variable
  PyObject* convert = nullptr;
  PyObject* values = nullptr;
  std::array<std::shared_ptr<const arrays::Scope::State>, 2> states;
  bool (*interrupted)() = nullptr;
};

InForce& in_force() {
  static auto* const instance = new InForce;
  return *instance;
}

// The GIL is released first, since the thread that has the arrays' lock may be waiting for it.
struct Call {
  arrays::Scope scope{state_in_force(false)};
  WithoutGil unlocked;
};

// An array, or one of Python's own numbers.
Array operand(nb::handle source) {
  PyObject* object = source.ptr();
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyBool_Check(object)) return object == Py_True;
  if (PyComplex_Check(object))
    return std::complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
  if (!PyLong_Check(object)) return nb::cast<const Array&>(source);
  if (std::int64_t whole = 0; nb::try_cast(source, whole)) return whole;
  return nb::cast<std::uint64_t>(source);
}

std::vector<Array> operands(const nb::sequence& sources) {
  std::vector<Array> all;
  all.reserve(3);
  for (const nb::handle source : sources) all.push_back(operand(source));
  return all;
}

// An open end becomes the furthest number in its direction.
Slice range_of(nb::handle slice) {
  Py_ssize_t start = 0;
  Py_ssize_t stop = 0;
  Py_ssize_t step = 0;
  if (PySlice_Unpack(slice.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
  return {start, stop, step};
}

nb::tuple as_tuple(const Extents& extents) { return nb::tuple(nb::cast(extents)); }
DType dtype_at(int number) { return static_cast<DType>(number); }

Tensor add_tensor(Tensors& keeper, nb::handle source, bool is_output) {
  keeper.add(source, is_output);
  return keeper.all().back();
}

void translate_range(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const arrays::RangeError& error) {
    using Of = arrays::RangeError::Of;
    nb::object kind = nb::borrow(error.of() == Of::index ? PyExc_IndexError : PyExc_OverflowError);
    if (error.of() == Of::axis) kind = nb::module_::import_("einfold._errors").attr("AxisError");
    PyErr_SetString(kind.ptr(), error.what());
  }
}

void bind_handle(nb::module_& module) {
  const nb::call_guard<Call> call;
  nb::class_<Array>(module, "Array")
      .def_prop_ro("dtype", [](const Array& self) { return static_cast<int>(self.dtype()); })
      .def_prop_ro("shape", [](const Array& self) { return as_tuple(self.shape()); })
      .def_prop_ro("strides", [](const Array& self) { return as_tuple(self.strides()); })
      .def_prop_ro("rank", &Array::rank)
      .def_prop_ro("size", &Array::size)
      .def_prop_ro("is_writable", &Array::is_writable)
      .def("may_overlap", &Array::may_overlap)
      .def(
          "home",
          [](const Array& self) {
            const auto [place, ordinal] = self.home();
            return std::pair(static_cast<int>(place), ordinal);
          },
          call)
      .def("gpus", &Array::gpus, call)
      .def("view", basic_view)
      .def("reshape", &Array::reshape, call)
      .def("transpose", &Array::transpose)
      .def("broadcast_to", &Array::broadcast_to)
      .def("diagonal", &Array::diagonal)
      .def("windows", &Array::windows)
      .def("real", &Array::real)
      .def("imag", &Array::imag)
      .def(
          "astype", [](const Array& self, int dtype) { return self.astype(dtype_at(dtype)); }, call)
      .def("assign",
           [](const Array& self, nb::handle source) {
             const Array value = operand(source);
             const Call unlocked;
             self.assign(value);
           })
      .def("check_gather", &Array::check_gather, call)
      .def("read",
           [](const Array& self, nb::handle target) {
             Tensors keeper;
             const Tensor tensor = add_tensor(keeper, target, true);
             const Call unlocked;
             self.read(tensor);
           })
      .def("to_dlpack", [](const Array& self, bool is_versioned) {
        const Tensor shared = [&] {
          const Call unlocked;
          return self.share();
        }();
        return to_dlpack(self, shared, is_versioned);
      });
}

void bind_sources(nb::module_& module) {
  const nb::call_guard<Call> call;
  module.def(
      "empty",
      [](const Extents& shape, int dtype) { return arrays::empty(shape, dtype_at(dtype)); }, call);
  module.def("positions", arrays::positions);
  module.def("constant", [](nb::handle source) {
    Tensors keeper;
    const Tensor tensor = add_tensor(keeper, source, false);
    return Array(tensor.dtype, tensor.data);
  });
  module.def("copy_of", [](nb::handle source) {
    Tensors keeper;
    const Tensor tensor = add_tensor(keeper, source, false);
    const Call unlocked;
    return arrays::from_tensor(tensor);
  });
  module.def("borrow", [](nb::handle source, bool is_writable) {
    const std::shared_ptr<Tensors> keeper(new Tensors, [](Tensors* tensors) {
      if (!nb::is_alive()) return;
      const WithGil locked;
      delete tensors;
    });
    return arrays::borrow(add_tensor(*keeper, source, false), keeper, is_writable);
  });
  module.def("load", [](const nb::bytes& path, int mode) {
    const std::string name = path.c_str();
    const Call unlocked;
    return arrays::load(name, static_cast<arrays::FileMode>(mode));
  });
  module.def("save", [](const nb::bytes& path, const Array& array) {
    const std::string name = path.c_str();
    const Call unlocked;
    arrays::save(name, array);
  });
  using arrays::Random;
  nb::class_<Random>(module, "Random")
      .def(nb::init<std::uint64_t>())
      .def("bits", &Random::bits, call)
      .def(
          "uniform",
          [](Random& self, const Extents& shape, int dtype) {
            return self.uniform(shape, dtype_at(dtype));
          },
          call)
      .def(
          "normal",
          [](Random& self, const Extents& shape, int dtype) {
            return self.normal(shape, dtype_at(dtype));
          },
          call);
}

void bind_operations(nb::module_& module) {
  using Axes = std::optional<std::vector<int>>;
  static constexpr auto over = [](Axes axes, bool keep, std::optional<int> dtype) {
    return arrays::Over{std::move(axes), keep,
                        dtype ? std::optional(dtype_at(*dtype)) : std::nullopt};
  };
  const nb::call_guard<Call> call;
  module.def("functions", arrays::functions);
  module.def("apply", [](std::string_view name, const nb::sequence& sources) {
    const std::vector<Array> all = operands(sources);
    const Call unlocked;
    return arrays::apply(name, all);
  });
  module.def("apply_into",
             [](std::string_view name, const nb::sequence& sources, const Array& out) {
               const std::vector<Array> all = operands(sources);
               const Call unlocked;
               arrays::apply(name, all, out);
             });
  module.def(
      "reduce",
      [](int reduction, const Array& array, Axes axes, bool keep, std::optional<int> dtype) {
        return arrays::reduce(static_cast<arrays::Reduction>(reduction), array,
                              over(std::move(axes), keep, dtype));
      },
      "reduction"_a, "array"_a, "axes"_a.none(), "keep"_a, "dtype"_a.none(), call);
  module.def(
      "variance",
      [](const Array& array, Axes axes, bool keep, std::optional<int> dtype, double correction) {
        return arrays::variance(array, over(std::move(axes), keep, dtype), correction);
      },
      "array"_a, "axes"_a.none(), "keep"_a, "dtype"_a.none(), "correction"_a, call);
  module.def("accumulate", arrays::accumulate, call);
  module.def("concatenate", arrays::concatenate, call);
  module.def("nonzero", arrays::nonzero, call);
  module.def("take", arrays::take, call);
  module.def("put", arrays::put, call);
  module.def("tensordot", arrays::tensordot, call);
  module.def("einsum", arrays::einsum, call);
  module.def("factorize", arrays::factorize, call);
  module.def("synchronize", arrays::synchronize, call);
  module.def("take_report", arrays::take_report, nb::call_guard<WithoutGil>());
}

}  // namespace

const std::shared_ptr<const arrays::Scope::State>& state_in_force(bool is_for_brief_call) {
  using State = arrays::Scope::State;
  InForce& known = in_force();
  nb::object values = nb::handle(known.get)(nb::none());
  if (values.ptr() != known.values) {
    const auto options = nb::cast<Options>(nb::handle(known.convert)(values));
    known.states = {std::make_shared<const State>(State{options, known.interrupted}),
                    std::make_shared<const State>(
                        State{options, known.interrupted, BriefCall::release_innermost})};
    Py_XDECREF(std::exchange(known.values, values.release().ptr()));
  }
  return known.states.at(is_for_brief_call ? 1 : 0);
}

std::optional<Array> basic_view(const Array& array, nb::handle key) {
  const bool is_tuple = PyTuple_CheckExact(key.ptr());
  const Py_ssize_t count = is_tuple ? PyTuple_Size(key.ptr()) : 1;
  std::vector<Slice> index;
  index.reserve(count);
  std::optional<std::ptrdiff_t> ellipsis;
  int unnamed = array.rank();
  for (Py_ssize_t place = 0; place < count; ++place) {
    const nb::handle entry = is_tuple ? PyTuple_GetItem(key.ptr(), place) : key;
    if (PySlice_Check(entry.ptr())) {
      index.push_back(range_of(entry));
      --unnamed;
    } else if (entry.is_none()) {
      index.push_back(Slice::new_axis());
    } else if (is_integer_index(entry)) {
      index.push_back(Slice::at(PyNumber_AsSsize_t(entry.ptr(), nullptr)));
      --unnamed;
    } else if (entry.ptr() == Py_Ellipsis && !ellipsis) {
      ellipsis = std::ssize(index);
    } else {
      return std::nullopt;
    }
  }
  if (ellipsis && unnamed > 0) index.insert(index.begin() + *ellipsis, unnamed, Slice{});
  return array[index];
}

arrays::Scope scope_in_force() { return arrays::Scope(state_in_force(false)); }

void bind_arrays(nb::module_& core, bool (*interrupted)()) {
  nb::module_ module = core.def_submodule("arrays");
  nb::register_exception_translator(translate_range);
  in_force().interrupted = interrupted;
  module.def("follow_options", [](const nb::object& variable, nb::object convert) {
    in_force().get = nb::getattr(variable, "get").release().ptr();
    in_force().convert = convert.release().ptr();
  });
  bind_handle(module);
  bind_array_object(module);
  bind_array_shortcuts(module);
  bind_sources(module);
  bind_operations(module);
  bind_array_algorithms(module);
}

}  // namespace einfold::python
