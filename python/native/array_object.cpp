#include "array_object.h"

#include <array>
#include <cstring>
#include <functional>

namespace einfold::python {
namespace {

namespace nb = nanobind;
using arrays::Slice;

constexpr int dtype_count = EINFOLD_COMPLEX128 + 1;

struct Fields {
  std::optional<Array> array;
  nb::object handle;  // the array as a Python object, made on first use
  bool is_result;
};

struct ArrayObject {
  PyObject head;
  Fields fields;
};

// What einfold.numpy has handed over. The objects are never released.
struct Package {
  struct Type {
    nb::handle dtype, scalar;
    nb::handle cell;  // NumPy's array of one element, from which it makes its scalars
    void* element;
  };
  nb::handle base, ndarray, numbers_of_dtypes;
  nb::handle note_report, defer_report;
  nb::handle rethrow;
  std::array<Type, dtype_count> types{};
  bool has_unreported_work = false;
};

Package package;
thread_local BriefCall* innermost_call = nullptr;

Fields& fields_of(nb::handle object) {
  return reinterpret_cast<ArrayObject*>(object.ptr())->fields;
}

const Array& array_of(nb::handle self) {
  if (!fields_of(self).array) throw nb::attribute_error("this ndarray was never initialized.");
  return *fields_of(self).array;
}

bool is_scalar(nb::handle self) { return fields_of(self).is_result && array_of(self).rank() == 0; }

bool is_integer(DType dtype) { return dtype > DType::boolean && dtype <= DType::uint64; }

// Runs a slot's body. Exceptions go through nanobind's translators, as those of any other call.
template <class Result, class Body>
Result guarded(Result failure, const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    if (PyErr_Occurred() == nullptr) Py_XDECREF(PyObject_CallNoArgs(package.rethrow.ptr()));
    return failure;
  }
}

template <class Body>
PyObject* guarded(const Body& body) noexcept {
  return guarded<PyObject*>(nullptr, [&] { return nb::object(body()).release().ptr(); });
}

std::optional<DType> type_of_scalar(nb::handle object) {
  for (int number = dtype_count - 1; number >= 0; --number) {
    if (package.types.at(number).scalar.is(object.type())) return static_cast<DType>(number);
  }
  return {};
}

struct Element {
  alignas(8) std::array<std::byte, 16> bytes{};

  template <class T>
  static Element of(T number) {
    Element element;
    std::memcpy(element.bytes.data(), &number, sizeof number);
    return element;
  }
};

Element element_of(nb::handle scalar, DType dtype) {
  if (dtype == DType::float64) return Element::of(PyFloat_AsDouble(scalar.ptr()));
  Py_buffer buffer;
  if (PyObject_GetBuffer(scalar.ptr(), &buffer, PyBUF_SIMPLE) != 0) throw nb::python_error();
  Element element;
  std::memcpy(element.bytes.data(), buffer.buf, size_of(dtype));
  PyBuffer_Release(&buffer);
  return element;
}

std::optional<std::int64_t> whole_number(nb::handle object) {
  int overflows = 0;
  if (!PyLong_CheckExact(object.ptr())) return {};
  const std::int64_t number = PyLong_AsLongLongAndOverflow(object.ptr(), &overflows);
  return overflows == 0 ? std::optional(number) : std::nullopt;
}

// The number as an element of this type, if that needs no check and no rounding.
std::optional<Element> exact_element(nb::handle number, DType dtype) {
  const std::optional<std::int64_t> whole = whole_number(number);
  if (whole && dtype == DType::int64) return Element::of(*whole);
  if (whole && *whole == static_cast<std::int32_t>(*whole)) {
    if (dtype == DType::int32) return Element::of(static_cast<std::int32_t>(*whole));
    if (dtype == DType::float64) return Element::of(static_cast<double>(*whole));
  }
  if (PyBool_Check(number.ptr()) && dtype == DType::boolean) return Element::of(number.is(Py_True));
  const bool has_the_type =
      PyFloat_CheckExact(number.ptr())
          ? dtype == DType::float64
          : package.types.at(static_cast<int>(dtype)).scalar.is(number.type());
  return has_the_type ? std::optional(element_of(number, dtype)) : std::nullopt;
}

// A key with a number for each axis.
class Position {
 public:
  explicit Position(int rank) : rank_(rank) {}

  bool read(nb::handle key) {
    if (!PyTuple_CheckExact(key.ptr())) return rank_ == 1 && read(key, 0);
    if (PyTuple_Size(key.ptr()) != rank_) return false;
    for (int axis = 0; axis < rank_; ++axis) {
      if (!read(PyTuple_GetItem(key.ptr(), axis), axis)) return false;
    }
    return true;
  }

  void set_to_first() { std::fill_n(numbers_.begin(), rank_, 0); }
  std::span<const std::int64_t> numbers() const { return std::span(numbers_).first(rank_); }

 private:
  bool read(nb::handle entry, int axis) {
    if (!is_integer_index(entry)) return false;
    numbers_.at(axis) = PyNumber_AsSsize_t(entry.ptr(), nullptr);
    return true;
  }

  int rank_;
  std::array<std::int64_t, 64> numbers_;
};

// By value, since another thread may give the object another array once the GIL is released.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
nb::object scalar_at(const Array array, const Position& position) {
  Element element;
  note_cost([&] {
    const BriefCall call;
    array.read_element(position.numbers(), element.bytes.data());
    return call.has_waited();
  }());
  const Package::Type& type = package.types.at(static_cast<int>(array.dtype()));
  if (!type.cell) throw nb::type_error("NumPy has no scalar of this array's type.");
  std::memcpy(type.element, element.bytes.data(), size_of(array.dtype()));
  return nb::steal(PySequence_GetItem(type.cell.ptr(), 0));
}

PyObject* only_value(PyObject* self, PyObject* /*none*/) {
  return guarded([&] {
    if (array_of(self).size() != 1)
      throw nb::type_error("only an array of size 1 can be converted to a Python scalar");
    Position position(array_of(self).rank());
    position.set_to_first();
    return scalar_at(array_of(self), position);
  });
}

PyObject* get_item(PyObject* self, PyObject* key) {
  return guarded([&] {
    const Array array = array_of(self);
    if (array.rank() > 0) {
      if (Position position(array.rank()); position.read(key)) return scalar_at(array, position);
      if (std::optional<Array> view = basic_view(array, key))
        return new_ndarray(std::move(*view), false);
      const Array* given = plain_array(key);
      if (given != nullptr && given->rank() > 0 && is_integer(given->dtype()))
        return new_ndarray(briefly([&, indices = *given] { return take(array, indices); }), false);
    }
    return nb::handle(self).attr("_get")(nb::handle(key));
  });
}

// Values that NumPy would check, or warn of, are left to the package.
bool try_assign(const Array& array, nb::handle key, nb::handle value) {
  const std::optional<Element> element = exact_element(value, array.dtype());
  if (Position position(array.rank()); element && position.read(key)) {
    briefly([&] { array.write_element(position.numbers(), element->bytes.data()); });
    return true;
  }
  const Array* given = plain_array(value);
  if (!element &&
      (given == nullptr || (given->dtype() != array.dtype() &&
                            (given->rank() == 0 || given->dtype() >= DType::complex64))))
    return false;
  const Array source = element ? Array(array.dtype(), element->bytes.data()) : *given;
  const std::optional<Array> view = basic_view(array, key);
  if (view) briefly([&] { view->assign(source); });
  return view.has_value();
}

int set_item(PyObject* self, PyObject* key, PyObject* value) {
  return guarded(-1, [&] {
    if (value == nullptr) throw nb::value_error("cannot delete array elements");
    package.has_unreported_work = true;
    if (!try_assign(Array(array_of(self)), key, value))
      nb::handle(self).attr("_set")(nb::handle(key), nb::handle(value));
    return 0;
  });
}

Py_ssize_t length(PyObject* self) {
  return guarded<Py_ssize_t>(-1, [&] {
    if (array_of(self).rank() == 0) throw nb::type_error("len() of unsized object");
    return array_of(self).shape()[0];
  });
}

// Empty unless both are plain.
std::vector<Array> plain_pair(nb::handle a, nb::handle b) {
  std::optional<Array> first = plain_operand(a);
  std::optional<Array> second = plain_operand(b);
  std::vector<Array> pair;
  if (!first || !second) return pair;
  pair.reserve(2);
  pair.push_back(std::move(*first));
  pair.push_back(std::move(*second));
  return pair;
}

PyObject* binary(const char* name, nb::handle a, nb::handle b) {
  return guarded([&] {
    if (const std::vector<Array> pair = plain_pair(a, b); !pair.empty())
      return new_ndarray(briefly([&] { return arrays::apply(name, pair); }), true);
    if (nb::isinstance(a, package.base)) return a.attr("_binary")(name, b, false);
    return b.attr("_binary")(name, a, true);
  });
}

PyObject* in_place(const char* name, nb::handle self, nb::handle other) {
  return guarded([&] {
    // Python also takes += for a concatenation, and does not expect NotImplemented from that.
    if (is_scalar(self) && std::string_view(name) == "add") return nb::borrow(self) + other;
    if (is_scalar(self)) return nb::borrow(Py_NotImplemented);
    const std::vector<Array> pair = plain_pair(self, other);
    if (pair.empty()) return self.attr("_in_place")(name, other);
    package.has_unreported_work = true;
    briefly([&] { arrays::apply(name, pair, pair[0]); });
    return nb::borrow(self);
  });
}

PyObject* unary(const char* name, nb::handle self) {
  return guarded([&] {
    const std::vector<Array> operands{array_of(self)};
    return new_ndarray(briefly([&] { return arrays::apply(name, operands); }), true);
  });
}

PyObject* compare(PyObject* self, PyObject* other, int how) {
  constexpr std::array names{"less",      "less_equal", "equal",
                             "not_equal", "greater",    "greater_equal"};
  return binary(names.at(how), self, other);
}

PyObject* power(PyObject* a, PyObject* b, PyObject* modulus) {
  return modulus == Py_None ? binary("power", a, b) : nb::not_implemented().release().ptr();
}

PyObject* power_in_place(PyObject* self, PyObject* other, PyObject* /*modulus*/) {
  return in_place("power", self, other);
}

struct Operator {
  const char* name;
  int slot;
  int in_place_slot = 0;  // 0 for a unary operator
};

constexpr auto operators = std::to_array<Operator>({
    {"add", Py_nb_add, Py_nb_inplace_add},
    {"subtract", Py_nb_subtract, Py_nb_inplace_subtract},
    {"multiply", Py_nb_multiply, Py_nb_inplace_multiply},
    {"divide", Py_nb_true_divide, Py_nb_inplace_true_divide},
    {"floor_divide", Py_nb_floor_divide, Py_nb_inplace_floor_divide},
    {"remainder", Py_nb_remainder, Py_nb_inplace_remainder},
    {"bitwise_and", Py_nb_and, Py_nb_inplace_and},
    {"bitwise_or", Py_nb_or, Py_nb_inplace_or},
    {"bitwise_xor", Py_nb_xor, Py_nb_inplace_xor},
    {"left_shift", Py_nb_lshift, Py_nb_inplace_lshift},
    {"right_shift", Py_nb_rshift, Py_nb_inplace_rshift},
    {"negative", Py_nb_negative},
    {"positive", Py_nb_positive},
    {"absolute", Py_nb_absolute},
    {"invert", Py_nb_invert},
});

template <class Function>
PyType_Slot slot_for(int number, Function* function) {
  return {number, reinterpret_cast<void*>(function)};
}

template <size_t At = 0>
void add_operators(std::vector<PyType_Slot>& slots) {
  static constexpr Operator each = operators[At];
  if constexpr (each.in_place_slot == 0) {
    slots.push_back(slot_for(each.slot, +[](PyObject* self) { return unary(each.name, self); }));
  } else {
    slots.push_back(
        slot_for(each.slot, +[](PyObject* a, PyObject* b) { return binary(each.name, a, b); }));
    slots.push_back(slot_for(
        each.in_place_slot, +[](PyObject* a, PyObject* b) { return in_place(each.name, a, b); }));
  }
  if constexpr (At + 1 < operators.size()) add_operators<At + 1>(slots);
}

PyObject* allocate(PyTypeObject* type, PyObject* /*arguments*/, PyObject* /*keywords*/) {
  PyObject* self = PyType_GenericAlloc(type, 0);
  if (self != nullptr) new (&fields_of(self)) Fields{};
  return self;
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  fields_of(self).~Fields();
  reinterpret_cast<freefunc>(PyType_GetSlot(type, Py_tp_free))(self);
  Py_DECREF(type);
}

// Get and Set are lambdas that capture nothing.
template <class Get, class Set = std::nullptr_t>
PyGetSetDef attribute(const char* name, Get /*get*/, Set /*set*/ = {}) {
  PyGetSetDef made{};
  made.name = name;
  made.get = [](PyObject* self, void*) { return guarded([&] { return Get{}(self); }); };
  if constexpr (!std::is_null_pointer_v<Set>) {
    made.set = [](PyObject* self, PyObject* value, void*) {
      return guarded(-1, [&] {
        if (value == nullptr) throw nb::attribute_error("this attribute cannot be deleted.");
        Set{}(self, value);
        return 0;
      });
    };
  }
  return made;
}

nb::object shape_of(nb::handle self) {
  const arrays::Extents& extents = array_of(self).shape();
  nb::object shape = nb::steal(PyTuple_New(std::ssize(extents)));
  for (Py_ssize_t axis = 0; shape && axis < std::ssize(extents); ++axis)
    PyTuple_SetItem(shape.ptr(), axis, nb::int_(extents[axis]).release().ptr());
  return shape;
}

nb::object transposed(nb::handle self) {
  const Array array = array_of(self);
  if (is_scalar(self))
    return new_ndarray(briefly([&] { return array.astype(array.dtype()); }), true);
  std::vector<int> axes(array.rank());
  for (int axis = 0; axis < array.rank(); ++axis) axes[axis] = array.rank() - 1 - axis;
  return new_ndarray(array.transpose(axes), false);
}

PyGetSetDef* attributes() {
  using H = nb::handle;
  static std::array all{
      attribute(
          "_handle",
          [](H self) {
            nb::object& handle = fields_of(self).handle;
            return handle ? handle : handle = nb::cast(Array(array_of(self)));
          },
          [](H self, H handle) {
            fields_of(self).array = nb::cast<const Array&>(handle);
            fields_of(self).handle = nb::borrow(handle);
          }),
      attribute(
          "_is_result", [](H self) { return nb::bool_(fields_of(self).is_result); },
          [](H self, H flag) { fields_of(self).is_result = flag.is(Py_True); }),
      attribute("_is_scalar", [](H self) { return nb::bool_(is_scalar(self)); }),
      attribute(
          "shape", [](H self) { return shape_of(self); },
          [](H self, H shape) { self.attr("_set_shape")(shape); }),
      attribute("dtype",
                [](H self) {
                  const H dtype = package.types.at(static_cast<int>(array_of(self).dtype())).dtype;
                  return dtype ? nb::borrow(dtype) : throw nb::type_error("NumPy lacks this type.");
                }),
      attribute("ndim", [](H self) { return nb::int_(array_of(self).rank()); }),
      attribute("size", [](H self) { return nb::int_(array_of(self).size()); }),
      attribute("T", [](H self) { return transposed(self); }),
      PyGetSetDef{}};
  return all.data();
}

nb::object make_base_type() {
  static std::array methods{PyMethodDef{"_value", only_value, METH_NOARGS, nullptr}, PyMethodDef{}};
  std::vector<PyType_Slot> slots{
      slot_for(Py_tp_new, allocate),        slot_for(Py_tp_dealloc, deallocate),
      slot_for(Py_tp_richcompare, compare), slot_for(Py_nb_power, power),
      slot_for(Py_mp_subscript, get_item),  slot_for(Py_mp_ass_subscript, set_item),
      slot_for(Py_mp_length, length),       slot_for(Py_nb_inplace_power, power_in_place),
      slot_for(Py_tp_getset, attributes()), slot_for(Py_tp_methods, methods.data())};
  add_operators(slots);
  slots.push_back({});
  PyType_Spec spec{"einfold._core.arrays.Object", sizeof(ArrayObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) throw nb::python_error();
  return nb::steal(type);
}

void adopt(nb::object ndarray, const nb::dict& cells, nb::object numbers_of_dtypes,
           nb::object note_report, nb::object defer_report) {
  package.ndarray = ndarray.release();
  package.numbers_of_dtypes = numbers_of_dtypes.release();
  package.note_report = note_report.release();
  package.defer_report = defer_report.release();
  for (const auto [number, cell] : cells) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(cell.ptr(), &buffer, PyBUF_WRITABLE) != 0) throw nb::python_error();
    const nb::handle dtype = nb::getattr(cell, "dtype").release();
    package.types.at(nb::cast<int>(number)) = {dtype, nb::getattr(dtype, "type").release(), cell,
                                               buffer.buf};
  }
}

}  // namespace

BriefCall::BriefCall()
    : scope_(state_in_force(true)), outer_(std::exchange(innermost_call, this)) {}
BriefCall::~BriefCall() { innermost_call = outer_; }

void BriefCall::release_innermost() {
  if (!innermost_call->unlocked_) innermost_call->unlocked_.emplace();
}

const Array* plain_array(nb::handle object) {
  const bool is_plain = object.type().is(package.ndarray) && fields_of(object).array;
  return is_plain ? &*fields_of(object).array : nullptr;
}

std::optional<Array> plain_operand(nb::handle object) {
  if (const Array* array = plain_array(object)) return *array;
  PyObject* number = object.ptr();
  if (PyFloat_CheckExact(number)) return PyFloat_AsDouble(number);
  if (const std::optional<std::int64_t> whole = whole_number(object)) return *whole;
  if (PyBool_Check(number)) return Array(number == Py_True);
  if (PyComplex_CheckExact(number))
    return std::complex(PyComplex_RealAsDouble(number), PyComplex_ImagAsDouble(number));
  const std::optional<DType> dtype = type_of_scalar(object);
  if (!dtype) return {};
  return Array(*dtype, element_of(object, *dtype).bytes.data());
}

std::optional<DType> plain_dtype(nb::handle object) {
  PyObject* number = PyDict_GetItem(package.numbers_of_dtypes.ptr(), object.ptr());
  if (number == nullptr) return {};
  return static_cast<DType>(PyLong_AsLong(number));
}

bool is_integer_index(nb::handle object) {
  if (PyLong_CheckExact(object.ptr())) return true;
  const std::optional<DType> dtype =
      PySlice_Check(object.ptr()) ? std::nullopt : type_of_scalar(object);
  return dtype && is_integer(*dtype);
}

nb::object new_ndarray(Array array, bool is_result) {
  auto* type = reinterpret_cast<PyTypeObject*>(package.ndarray.ptr());
  nb::object made = nb::steal(allocate(type, nullptr, nullptr));
  if (!made) throw nb::python_error();
  fields_of(made).array = std::move(array);
  fields_of(made).is_result = is_result;
  package.has_unreported_work = package.has_unreported_work || is_result;
  return made;
}

// To make a report costs more than brief work does, so that waits until one is asked for.
void note_cost(bool has_waited) {
  const bool has_worked = std::exchange(package.has_unreported_work, false);
  if (has_waited || has_worked) (has_waited ? package.note_report : package.defer_report)();
}

void bind_array_object(nb::module_& module) {
  package.base = make_base_type().release();
  package.rethrow = nb::cpp_function([] { throw; }).release();
  module.attr("Object") = package.base;
  module.def("adopt", adopt);
}

}  // namespace einfold::python
