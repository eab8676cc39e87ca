#include "array/functions.h"

#include <algorithm>

#include "base/errors.h"

namespace einfold::arrays {
namespace {

using formula::Op;

constexpr auto function_table = std::to_array<Function>({
    {"absolute", 1, Rule::magnitude, Op::absolute, true},
    {"add", 2, Rule::same, Op::add, true},
    {"arccos", 1, Rule::floating, Op::acos, true},
    {"arccosh", 1, Rule::floating, Op::acosh, true},
    {"arcsin", 1, Rule::floating, Op::asin, true},
    {"arcsinh", 1, Rule::floating, Op::asinh, true},
    {"arctan", 1, Rule::floating, Op::atan, true},
    {"arctan2", 2, Rule::floating, Op::atan2, false},
    {"arctanh", 1, Rule::floating, Op::atanh, true},
    {"bitwise_and", 2, Rule::bits, Op::bit_and, false},
    {"bitwise_or", 2, Rule::bits, Op::bit_or, false},
    {"bitwise_xor", 2, Rule::bits, Op::bit_xor, false},
    {"cbrt", 1, Rule::floating, Op::cbrt, false},
    {"ceil", 1, Rule::same, Op::ceil, false},
    {"conjugate", 1, Rule::counting, Op::copy, true, Form::conjugate},
    {"copysign", 2, Rule::floating, Op::copysign, false},
    {"cos", 1, Rule::floating, Op::cos, true},
    {"cosh", 1, Rule::floating, Op::cosh, true},
    {"divide", 2, Rule::quotient, Op::divide, true},
    {"equal", 2, Rule::comparison, Op::equal, true},
    {"erf", 1, Rule::floating, Op::erf, false},
    {"erfc", 1, Rule::floating, Op::erfc, false},
    {"exp", 1, Rule::floating, Op::exp, true},
    {"exp2", 1, Rule::floating, Op::exp2, true},
    {"expm1", 1, Rule::floating, Op::expm1, true},
    {"fabs", 1, Rule::floating, Op::absolute, false},
    {"floor", 1, Rule::same, Op::floor, false},
    {"floor_divide", 2, Rule::counting, Op::floor_divide, false},
    {"fmax", 2, Rule::same, Op::fmax, true},
    {"fmin", 2, Rule::same, Op::fmin, true},
    {"fmod", 2, Rule::counting, Op::fmod, false},
    {"greater", 2, Rule::comparison, Op::less, true, Form::swapped},
    {"greater_equal", 2, Rule::comparison, Op::less_equal, true, Form::swapped},
    {"hypot", 2, Rule::floating, Op::hypot, false},
    {"invert", 1, Rule::bits, Op::bit_xor, false, Form::inverse},
    {"isfinite", 1, Rule::test, Op::less, true, Form::is_finite},
    {"isinf", 1, Rule::test, Op::equal, true, Form::is_infinite},
    {"isnan", 1, Rule::test, Op::not_equal, true, Form::is_nan},
    {"left_shift", 2, Rule::shift, Op::shift_left, false},
    {"less", 2, Rule::comparison, Op::less, true},
    {"less_equal", 2, Rule::comparison, Op::less_equal, true},
    {"log", 1, Rule::floating, Op::log, true},
    {"log10", 1, Rule::floating, Op::log10, true},
    {"log1p", 1, Rule::floating, Op::log1p, true},
    {"log2", 1, Rule::floating, Op::log2, true},
    {"logaddexp", 2, Rule::floating, Op::logaddexp, false},
    {"logical_and", 2, Rule::logical, Op::bit_and, true},
    {"logical_not", 1, Rule::logical, Op::bit_xor, true, Form::inverse},
    {"logical_or", 2, Rule::logical, Op::bit_or, true},
    {"logical_xor", 2, Rule::logical, Op::bit_xor, true},
    {"maximum", 2, Rule::same, Op::maximum, true},
    {"minimum", 2, Rule::same, Op::minimum, true},
    {"multiply", 2, Rule::same, Op::multiply, true},
    {"negative", 1, Rule::numeric, Op::negative, true},
    {"nextafter", 2, Rule::floating, Op::nextafter, false},
    {"not_equal", 2, Rule::comparison, Op::not_equal, true},
    {"positive", 1, Rule::same, Op::copy, true, Form::identity},
    {"power", 2, Rule::counting, Op::power, true},
    {"reciprocal", 1, Rule::counting, Op::divide, true, Form::reciprocal},
    {"remainder", 2, Rule::counting, Op::remainder, false},
    {"right_shift", 2, Rule::shift, Op::shift_right, false},
    {"rint", 1, Rule::floating, Op::rint, true},
    {"sign", 1, Rule::numeric, Op::sign, true},
    {"signbit", 1, Rule::float_test, Op::signbit, false},
    {"sin", 1, Rule::floating, Op::sin, true},
    {"sinh", 1, Rule::floating, Op::sinh, true},
    {"sqrt", 1, Rule::floating, Op::sqrt, true},
    {"square", 1, Rule::counting, Op::multiply, true, Form::square},
    {"subtract", 2, Rule::numeric, Op::subtract, true},
    {"tan", 1, Rule::floating, Op::tan, true},
    {"tanh", 1, Rule::floating, Op::tanh, true},
    {"trunc", 1, Rule::same, Op::trunc, false},
    {"where", 3, Rule::choice, Op::select, true},
});
static_assert(std::ranges::is_sorted(function_table, {}, &Function::name));

constexpr auto reduction_names = std::to_array<std::string_view>(
    {"sum", "prod", "min", "max", "all", "any", "argmin", "argmax", "mean"});

bool is_weak(const View& view) { return view.constant && view.constant->is_weak; }

// Signed and unsigned integers are one kind to a weak number.
Kind broad_kind(DType dtype) {
  return kind_of(dtype) == Kind::unsigned_integer ? Kind::signed_integer : kind_of(dtype);
}

bool is_in_range(const View& operand, DType dtype) {
  if (!is_weak(operand) || broad_kind(operand.dtype) != Kind::signed_integer) return true;
  if (broad_kind(dtype) != Kind::signed_integer || dtype == operand.dtype) return true;
  const View cast = cast_constant(operand, dtype);
  return constant_as<Index>(cast, DType::int64) == constant_as<Index>(operand, DType::int64) &&
         (constant_as<double>(cast, DType::float64) < 0) ==
             (constant_as<double>(operand, DType::float64) < 0);
}

// The first of NumPy's loops for floats that takes all the operands.
DType smallest_float(std::span<const View> operands, DType common) {
  if (!is_integral(common)) return common;
  std::vector<DType> dtypes{DType::float16};
  for (const View& operand : operands) {
    if (!is_weak(operand)) dtypes.push_back(operand.dtype);
  }
  if (dtypes.size() == 1 || promote(dtypes) == DType::float16)
    dtypes.push_back(common == DType::int64 ? common : DType::int8);
  return promote(dtypes);
}

DType computed_type(const Function& function, std::span<const View> operands) {
  const DType common = common_type(operands);
  const bool is_bool = common == DType::boolean;
  const bool wants_integers = function.rule == Rule::bits || function.rule == Rule::shift;
  if ((kind_of(common) == Kind::complex && !function.takes_complex) ||
      (wants_integers && !is_integral(common)) || (function.rule == Rule::numeric && is_bool)) {
    fail_type(function.name, " is not defined for ", name_of(common), ". Convert with astype().");
  }
  const auto is_whole = [](const View& view) { return is_integral(view.dtype); };
  switch (function.rule) {
    case Rule::counting:
    case Rule::shift: return is_bool ? DType::int8 : common;
    case Rule::floating:
    case Rule::float_test: return smallest_float(operands, common);
    case Rule::quotient: return is_integral(common) ? DType::float64 : common;
    case Rule::logical: return DType::boolean;
    case Rule::comparison:  // integers of any two types compare exactly
      if (!std::ranges::all_of(operands, is_whole)) return common;
      return std::ranges::count(operands, DType::uint64, &View::dtype) > 0 ? DType::uint64
                                                                           : DType::int64;
    default: return common;
  }
}

}  // namespace

std::span<const Function> all_functions() { return function_table; }

const Function& find_function(std::string_view name) {
  const auto* found = std::ranges::lower_bound(function_table, name, {}, &Function::name);
  if (found != function_table.end() && found->name == name) return *found;
  std::vector<std::string_view> names;
  for (const Function& function : function_table) names.push_back(function.name);
  const std::string_view guess = nearest(name, names);
  fail_value("arrays have no elementwise function '", name, "'.",
             guess.empty() ? "" : concat(" Did you mean '", guess, "'?"));
}

std::string_view reduction_name(Reduction reduction) {
  return reduction_names.at(static_cast<size_t>(reduction));
}

Reduction find_reduction(std::string_view name) {
  const auto* found = std::ranges::find(reduction_names, name);
  if (found == reduction_names.end())
    fail_value("arrays have no reduction '", name, "'. Use one of: ", join(reduction_names, ", "),
               ".");
  return static_cast<Reduction>(found - reduction_names.begin());
}

DType common_type(std::span<const View> operands) {
  std::optional<DType> strong;
  std::optional<DType> weak;
  for (const View& operand : operands) {
    if (!is_weak(operand)) {
      strong = !strong || strong == operand.dtype ? operand.dtype
                                                  : promote(std::array{*strong, operand.dtype});
    } else if (!weak || kind_of(operand.dtype) > kind_of(*weak)) {
      weak = operand.dtype;
    }
  }
  if (!strong || !weak) return strong.value_or(weak.value_or(DType::float64));
  if (broad_kind(*weak) <= broad_kind(*strong)) return *strong;
  if (kind_of(*strong) == Kind::real) return promote(std::array{*strong, DType::complex64});
  return is_integral(*weak) ? DType::int64 : *weak;
}

void check_range(const View& operand, DType dtype) {
  if (is_in_range(operand, dtype)) return;
  const auto bits = constant_as<std::uint64_t>(operand, DType::uint64);
  throw RangeError(
      RangeError::Of::integer,
      concat("the integer ",
             operand.dtype == DType::uint64 ? concat(bits) : concat(static_cast<Index>(bits)),
             " is out of bounds for ", name_of(dtype), "."));
}

void check_arity(const Function& function, int operands) {
  if (operands == function.arity) return;
  fail_type(function.name, " takes ", counted(function.arity, "operand"), ", not ", operands, ".");
}

Signature resolve(const Function& function, std::span<View> operands) {
  if (function.rule == Rule::choice) operands = operands.subspan(1);
  const DType computed = computed_type(function, operands);
  for (View& operand : operands) {
    if (!is_weak(operand) || operand.dtype == computed) continue;
    if (function.rule == Rule::comparison && !is_in_range(operand, computed)) continue;
    check_range(operand, computed);
    operand = cast_constant(operand, computed).broadcast_to(operand.shape);
  }
  const bool gives_bool = function.rule >= Rule::comparison && function.rule <= Rule::logical;
  if (gives_bool) return {computed, DType::boolean};
  return {computed, function.rule == Rule::magnitude ? real_type_of(computed) : computed};
}

}  // namespace einfold::arrays
