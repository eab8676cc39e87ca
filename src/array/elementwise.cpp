// The public functions that become elementwise steps.
#include <algorithm>
#include <numbers>

#include "array/at_once.h"
#include "array/backlog.h"
#include "base/errors.h"

namespace einfold::arrays {
namespace {

std::vector<View> views_of(const std::vector<Array>& arrays) {
  std::vector<View> views;
  views.reserve(arrays.size());
  for (const Array& array : arrays) views.push_back(view_of(array));
  return views;
}

void check_writable(const Array& array) {
  if (!array.is_writable()) fail_value("the array to be written is read-only. Copy it first.");
}

// The inputs must broadcast to the shape of `out`.
void submit_function(const Function& function, DType dtype, std::span<const View* const> given,
                     const View& out) {
  std::shared_ptr<const Context> context = current_context();
  if (try_at_once({&function, dtype, given, out.shape, out}, *context)) return;
  std::vector<View> inputs;
  inputs.reserve(given.size());
  for (const View* each : given) {
    View& input = inputs.emplace_back(*each);
    if (input.constant && input.dtype != dtype && function.arity == 1)
      input = cast_constant(input, dtype);
    if (input.shape != out.shape && (!input.constant || input.ndim() > 0))
      input = input.broadcast_to(out.shape);
  }
  submit({std::move(context), &function, dtype, std::move(inputs), out});
}

// NumPy's own short cuts, which are also what makes x ** 2 exact and quick.
const Function& simplify_power(DType dtype, const View& base, const View& exponent) {
  if (is_integral(dtype) && kind_of(exponent.dtype) == Kind::signed_integer &&
      exponent.size() > 0) {
    const Index least = exponent.constant
                            ? constant_as<Index>(exponent, DType::int64)
                            : reduce(Reduction::min, ArrayAccess::wrap(exponent)).item<Index>();
    if (least < 0 && base.size() > 0)
      fail_value("integers to negative integer powers are not allowed.");
  }
  if (!exponent.constant) return find_function("power");
  const auto number = constant_as<std::complex<double>>(exponent, DType::complex128);
  for (const auto& [value, name] :
       {std::pair(2.0, "square"), {0.5, "sqrt"}, {-1.0, "reciprocal"}, {1.0, "positive"}}) {
    if (number == value) return find_function(name);
  }
  return find_function("power");
}

Array apply_function(std::string_view name, const std::vector<Array>& operands, const Array* out) {
  const Function* function = &find_function(name);
  check_arity(*function, count_of(operands));
  // resolve() casts constants, and needs only the types of arrays, which are dear to copy.
  std::array<View, most_arity> resolved;
  std::array<const View*, most_arity> inputs{};
  const Extents* widest = &operands[0].shape();
  Extents broadcast;
  for (int i = 0; i < function->arity; ++i) {
    const View& view = view_of(operands[i]);
    resolved[i].dtype = view.dtype;
    if (view.constant) resolved[i] = view;
    inputs[i] = view.constant ? &resolved[i] : &view;
  }
  const auto [dtype, result_dtype] = resolve(*function, std::span(resolved).first(operands.size()));
  for (const Array& operand : operands) {
    if (widest->empty()) widest = &operand.shape();
    if (operand.rank() > 0 && operand.shape() != *widest)
      widest = &(broadcast = broadcast_shapes(*widest, operand.shape()));
  }
  const Extents& shape = *widest;
  if (out != nullptr) {
    check_writable(*out);
    if (!can_cast(result_dtype, out->dtype(), Casting::same_kind)) {
      fail_type("cannot cast the result of ", name, " from ", name_of(result_dtype), " to ",
                name_of(out->dtype()),
                " under the casting rule 'same_kind'. Convert it with astype().");
    }
    if (shape != out->shape() && broadcast_shapes(shape, out->shape()) != out->shape()) {
      fail_value("an output of shape ", format_shape(out->shape()),
                 " cannot hold a result of shape ", format_shape(shape), ".");
    }
  }
  if (function->op == formula::Op::power) function = &simplify_power(dtype, *inputs[0], *inputs[1]);
  Array result = out != nullptr ? *out : ArrayAccess::wrap(new_view(shape, result_dtype));
  submit_function(*function, dtype, std::span(inputs).first(function->arity), view_of(result));
  return result;
}

}  // namespace

Array apply(std::string_view function, const std::vector<Array>& operands) {
  return apply_function(function, operands, nullptr);
}

void apply(std::string_view function, const std::vector<Array>& operands, const Array& out) {
  apply_function(function, operands, &out);
}

std::vector<std::pair<std::string_view, int>> functions() {
  std::vector<std::pair<std::string_view, int>> all;
  for (const Function& function : all_functions()) all.emplace_back(function.name, function.arity);
  return all;
}

DType result_type(const std::vector<Array>& operands) { return common_type(views_of(operands)); }

Array Array::astype(DType dtype) const {
  Array result = ArrayAccess::wrap(new_view(shape(), dtype));
  result.assign(*this);
  return result;
}

void Array::assign(const Array& value) const {
  check_writable(*this);
  const View* source = &view_of(value);
  check_range(*source, dtype());
  View fitted;
  if (source->ndim() > 0 && source->shape != shape()) {
    fitted = *source;
    while (fitted.ndim() > rank() && fitted.shape[0] == 1) {
      fitted.shape.erase(fitted.shape.begin());
      fitted.strides.erase(fitted.strides.begin());
    }
    source = &(fitted = fitted.broadcast_to(shape()));
  }
  // `a[i] += b` ends by assigning a[i] to itself.
  if (!source->is_aligned_with(*view_))
    submit_function(copy_function, dtype(), {&source, 1}, *view_);
}

Array concatenate(const std::vector<Array>& arrays, int axis) {
  if (arrays.empty()) fail_value("concatenate needs at least one array.");
  if (arrays[0].rank() == 0) fail_value("zero-dimensional arrays cannot be concatenated.");
  axis = checked_axis(axis, arrays[0].rank());
  Extents shape = arrays[0].shape();
  Index total = 0;
  std::vector<DType> dtypes;
  for (const Array& array : arrays) {
    if (array.rank() == count_of(shape)) shape[axis] = array.shape()[axis];
    if (array.shape() != shape) {
      fail_value("arrays of shapes ", format_shape(arrays[0].shape()), " and ",
                 format_shape(array.shape()), " cannot be concatenated along axis ", axis, ".");
    }
    total = std::min(total + shape[axis], size_limit + 1);
    dtypes.push_back(array.dtype());
  }
  shape[axis] = total;
  Array result = empty(shape, promote(dtypes));
  std::vector<Slice> index(axis + 1);
  index[axis].stop = 0;
  for (const Array& array : arrays) {
    index[axis] = {index[axis].stop, *index[axis].stop + array.shape()[axis]};
    result[index].assign(array);
  }
  return result;
}

Array Random::bits(const Extents& shape) {
  Array result = ArrayAccess::wrap(new_view(shape, DType::uint64));
  const std::vector<View> inputs = views_of({positions(shape), seed_, draws_++});
  submit_function(random_function, DType::uint64, std::array{inputs.data(), &inputs[1], &inputs[2]},
                  view_of(result));
  return result;
}

Array Random::uniform(const Extents& shape, DType dtype) {
  if (dtype != DType::float32 && dtype != DType::float64) {
    fail_type("random numbers are float32 or float64, not ", name_of(dtype), ".");
  }
  const int digits = dtype == DType::float32 ? 24 : 53;
  return arrays::apply("right_shift", {bits(shape), 64 - digits}).astype(dtype) *
         std::ldexp(1.0, -digits);
}

// The method of Box and Muller.
Array Random::normal(const Extents& shape, DType dtype) {
  const Array radius =
      arrays::apply("sqrt", {-2 * arrays::apply("log", {1 - uniform(shape, dtype)})});
  return radius * arrays::apply("cos", {2 * std::numbers::pi * uniform(shape, dtype)});
}

}  // namespace einfold::arrays
