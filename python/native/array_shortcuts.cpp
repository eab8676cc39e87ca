// The commonest calls of einfold.numpy's functions, without their Python. A shortcut takes the
// call's arguments and keywords, and returns None unless they are plain and few.
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "array_object.h"

namespace einfold::python {
namespace {

namespace nb = nanobind;
using arrays::Extents;
using arrays::Reduction;

// Null for an argument that is left out, or for all if the call has any others. The first `Needed`
// are positional.
template <size_t Needed, size_t Count>
std::array<nb::handle, Needed + Count> arguments_of(const nb::tuple& given,
                                                    const nb::dict& keywords,
                                                    const std::array<const char*, Count>& names,
                                                    size_t most_positional = Needed + Count) {
  std::array<nb::handle, Needed + Count> all{};
  if (given.size() < Needed || given.size() > most_positional) return {};
  std::copy(given.begin(), given.end(), all.begin());
  for (const auto [keyword, value] : keywords) {
    const auto is_it = [&, text = keyword.ptr()](const char* name) {
      return PyUnicode_CompareWithASCIIString(text, name) == 0;
    };
    const size_t place = Needed + (std::ranges::find_if(names, is_it) - names.begin());
    if (place == all.size() || place < given.size()) return {};
    all.at(place) = value;
  }
  return all;
}

template <size_t Needed>
std::array<nb::handle, Needed> arguments_of(const nb::tuple& given, const nb::dict& keywords) {
  return arguments_of<Needed, 0>(given, keywords, {});
}

// Scalars have rules of their own, so a shortcut takes only arrays with axes.
std::optional<Array> with_axes(nb::handle object) {
  const Array* array = object ? plain_array(object) : nullptr;
  return array != nullptr && array->rank() > 0 ? std::optional(*array) : std::nullopt;
}

bool is_absent(nb::handle argument) { return !argument || argument.is_none(); }

template <class T>
bool read_integer(nb::handle object, T& number) {
  return PyLong_CheckExact(object.ptr()) && nb::try_cast(object, number);
}

bool read_shape(nb::handle object, Extents& shape) {
  if (!PyTuple_CheckExact(object.ptr())) return read_integer(object, shape.emplace_back());
  const auto extents = nb::borrow<nb::tuple>(object);
  return std::all_of(extents.begin(), extents.end(),
                     [&](nb::handle extent) { return read_integer(extent, shape.emplace_back()); });
}

template <class Work>
nb::object result_of(const Work& work, bool is_result = true) {
  return new_ndarray(briefly(work), is_result);
}

// With `counts`, it is that of whether each element is not 0.
nb::object reduced(Reduction reduction, bool counts, const nb::tuple& given,
                   const nb::dict& keywords) {
  const auto [source, axis, keeps] = arguments_of<1, 2>(given, keywords, {"axis", "keepdims"}, 2);
  const std::optional<Array> array = with_axes(source);
  arrays::Over over{.keep_axes = keeps.is(Py_True)};
  if (!array || (keeps && !PyBool_Check(keeps.ptr())) ||
      (!is_absent(axis) && !read_integer(axis, over.axes.emplace(1)[0])))
    return nb::none();
  const bool converts = counts && array->dtype() != DType::boolean;
  return result_of([&] {
    return arrays::reduce(reduction, converts ? array->astype(DType::boolean) : *array, over);
  });
}

// For vectors and matrices, dot and matmul are the same.
nb::object product(const nb::tuple& given, const nb::dict& keywords) {
  const auto [first, second] = arguments_of<2>(given, keywords);
  const std::optional<Array> a = with_axes(first);
  const std::optional<Array> b = with_axes(second);
  if (!a || !b || a->rank() > 2 || b->rank() > 2 || a->shape().back() != b->shape()[0])
    return nb::none();
  bool has_waited = false;
  nb::object result = new_ndarray(
      [&] {
        const BriefCall call;
        Array made = arrays::tensordot(*a, *b, {-1}, {0});
        has_waited = call.has_waited();
        return made;
      }(),
      true);
  if (a->rank() == 2 && b->rank() == 2) note_cost(has_waited);
  return result;
}

nb::object outer(const nb::tuple& given, const nb::dict& keywords) {
  const auto [first, second] = arguments_of<2>(given, keywords);
  const std::optional<Array> a = with_axes(first);
  const std::optional<Array> b = with_axes(second);
  if (!a || !b || a->rank() > 1 || b->rank() > 1) return nb::none();
  return result_of([&] { return (*a)[{{}, arrays::Slice::new_axis()}] * *b; });
}

nb::object filled(std::optional<bool> value, bool has_model, const nb::tuple& given,
                  const nb::dict& keywords) {
  const auto [first, type] = arguments_of<1, 1>(given, keywords, {"dtype"});
  const std::optional<Array> model = with_axes(first);
  Extents shape = model ? model->shape() : Extents{};
  if (!first || (has_model ? !model : !read_shape(first, shape))) return nb::none();
  std::optional<DType> dtype = model ? model->dtype() : DType::float64;
  if (!is_absent(type)) dtype = plain_dtype(type);
  if (!dtype) return nb::none();
  return result_of(
      [&] { return value ? arrays::full(shape, *value, *dtype) : arrays::empty(shape, *dtype); },
      false);
}

nb::object copied(const nb::tuple& given, const nb::dict& keywords) {
  const std::optional<Array> array = with_axes(arguments_of<1>(given, keywords)[0]);
  return array ? result_of([&] { return array->astype(array->dtype()); }, false) : nb::none();
}

nb::object converted(const nb::tuple& given, const nb::dict& keywords) {
  const auto [source, type] = arguments_of<2>(given, keywords);
  const std::optional<Array> array = with_axes(source);
  const std::optional<DType> dtype = array ? plain_dtype(type) : std::nullopt;
  if (!dtype || array->dtype() >= DType::complex64) return nb::none();
  return result_of([&] { return array->astype(*dtype); }, false);
}

// The method also takes the extents one by one.
nb::object reshaped(bool is_method, const nb::tuple& given, const nb::dict& keywords) {
  const bool fits = keywords.empty() && (given.size() == 2 || (is_method && given.size() > 2));
  const std::optional<Array> array = fits ? with_axes(given[0]) : std::nullopt;
  Extents shape;
  for (size_t i = 1; array && i < given.size(); ++i) {
    if (!(given.size() == 2 ? read_shape(given[i], shape)
                            : read_integer(given[i], shape.emplace_back())))
      return nb::none();
  }
  return array ? result_of([&] { return array->reshape(std::move(shape)); }, false) : nb::none();
}

// Nothing unless all are plain, and one is an array.
std::optional<std::vector<Array>> plain_operands(const nb::tuple& given) {
  std::vector<Array> operands;
  operands.reserve(given.size());
  bool has_array = false;
  for (const nb::handle each : given) {
    std::optional<Array> operand = plain_operand(each);
    if (!operand) return {};
    operands.push_back(std::move(*operand));
    has_array = has_array || plain_array(each) != nullptr;
  }
  return has_array ? std::optional(std::move(operands)) : std::nullopt;
}

nb::object applied(std::string_view name, const nb::tuple& given, nb::handle out) {
  const std::optional<std::vector<Array>> operands = plain_operands(given);
  if (!operands || (!out.is_none() && plain_array(out) == nullptr)) return nb::none();
  if (out.is_none()) return result_of([&] { return arrays::apply(name, *operands); });
  briefly([&, target = *plain_array(out)] { arrays::apply(name, *operands, target); });
  return nb::borrow(out);
}

nb::object chosen(const nb::tuple& given, const nb::dict& keywords) {
  const auto operands = keywords.empty() ? plain_operands(given) : std::nullopt;
  if (!operands || operands->size() != 3) return nb::none();
  return result_of([&] { return arrays::apply("where", *operands); }, false);
}

nb::object clipped(const nb::tuple& given, const nb::dict& keywords) {
  const auto [source, low, high] = arguments_of<3>(given, keywords);
  const std::optional<Array> array = with_axes(source);
  const auto is_number = [](nb::handle x) {
    return PyFloat_CheckExact(x.ptr()) || PyLong_CheckExact(x.ptr());
  };
  const bool is_real =
      array && array->dtype() >= DType::float16 && array->dtype() <= DType::float64;
  const auto all =
      is_real && is_number(low) && is_number(high) ? plain_operands(given) : std::nullopt;
  if (!all) return nb::none();
  return result_of([&] {
    return arrays::apply("minimum", {arrays::apply("maximum", {*array, (*all)[1]}), (*all)[2]});
  });
}

}  // namespace

void bind_array_shortcuts(nb::module_& module) {
  using Given = const nb::tuple&;
  using Keywords = const nb::dict&;
  const nb::dict all;
  int number = 0;
  for (const char* name : {"sum", "prod", "min", "max", "all", "any", "argmin", "argmax", "mean"}) {
    all[name] = nb::cpp_function([kind = static_cast<Reduction>(number++)](Given a, Keywords k) {
      return reduced(kind, false, a, k);
    });
  }
  using Filling = std::pair<std::string, std::optional<bool>>;
  for (const auto& [name, fill] : {Filling{"empty", {}}, {"zeros", false}, {"ones", true}}) {
    for (const bool has_model : {false, true}) {
      all[(has_model ? name + "_like" : name).c_str()] =
          nb::cpp_function([value = fill, has_model](Given a, Keywords k) {
            return filled(value, has_model, a, k);
          });
    }
  }
  all["count_nonzero"] =
      nb::cpp_function([](Given a, Keywords k) { return reduced(Reduction::sum, true, a, k); });
  all["clip"] = nb::cpp_function(clipped);
  all["dot"] = nb::cpp_function(product);
  all["matmul"] = nb::cpp_function(product);
  all["outer"] = nb::cpp_function(outer);
  all["copy"] = nb::cpp_function(copied);
  all["astype"] = nb::cpp_function(converted);
  all["where"] = nb::cpp_function(chosen);
  all["reshape"] = nb::cpp_function([](Given a, Keywords k) { return reshaped(false, a, k); });
  module.attr("shortcuts") = all;
  module.def("reshape_shortcut", [](Given a, Keywords k) { return reshaped(true, a, k); });
  module.def("plain_function", [](std::string_view name, size_t arity) {
    const auto call = [arity, own = std::string(name)](Given given, nb::handle out) {
      return given.size() == arity ? applied(own, given, out) : nb::none();
    };
    return nb::cpp_function(call, nb::arg("operands"), nb::arg("out").none());
  });
  module.def("apply_plain", applied, nb::arg("name"), nb::arg("operands"), nb::arg("out").none());
}

}  // namespace einfold::python
