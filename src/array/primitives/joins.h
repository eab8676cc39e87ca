// The functions that scans and scatters apply to one pair of elements after another.
#pragma once

#include "array/functions.h"
#include "base/errors.h"
#include "base/scalars.h"

namespace einfold::arrays {

// As NumPy's, so integers wrap and NaN wins.
template <formula::Op Join, class T>
T joined(T a, T b) {
  constexpr bool adds = Join == formula::Op::add;
  constexpr bool is_extreme = Join == formula::Op::minimum || Join == formula::Op::maximum;
  constexpr bool is_least = Join == formula::Op::minimum;
  if constexpr (std::is_same_v<T, Bool>) {
    const bool is_or = adds || Join == formula::Op::maximum;
    return cast_scalar<Bool>(is_or ? a.byte != 0 || b.byte != 0 : a.byte != 0 && b.byte != 0);
  } else if constexpr (is_short_float<T>) {
    return T::from(joined<Join>(a.value(), b.value()));
  } else if constexpr (is_extreme && is_complex<T>) {
    if (std::isnan(a.real()) || std::isnan(a.imag())) return a;
    if (std::isnan(b.real()) || std::isnan(b.imag())) return b;
    const bool is_less = a.real() == b.real() ? a.imag() < b.imag() : a.real() < b.real();
    return is_less == is_least ? a : b;
  } else if constexpr (is_extreme) {
    const T chosen = is_least ? std::min(a, b) : std::max(a, b);
    if constexpr (std::is_floating_point_v<T>) return std::isnan(b) ? b : chosen;
    return chosen;
  } else if constexpr (std::is_integral_v<T>) {
    const auto x = cast_scalar<std::uint64_t>(a);
    const auto y = cast_scalar<std::uint64_t>(b);
    return static_cast<T>(adds ? x + y : x * y);
  } else if constexpr (is_complex<T> && !adds) {
    return {(a.real() * b.real()) - (a.imag() * b.imag()),
            (a.real() * b.imag()) + (a.imag() * b.real())};
  } else {
    return adds ? a + b : a * b;
  }
}

inline const Function& find_join(std::string_view name, std::string_view operation) {
  if (name != "add" && name != "multiply" && name != "minimum" && name != "maximum")
    fail_value(operation, " is not covered for ", name, ".");
  return find_function(name);
}

// Calls `visit` with the instruction of such a function, as a constant.
template <class Visit>
void visit_join(const Function& function, const Visit& visit) {
  using enum formula::Op;
  switch (function.op) {
    case add: return visit(std::integral_constant<formula::Op, add>{});
    case multiply: return visit(std::integral_constant<formula::Op, multiply>{});
    case minimum: return visit(std::integral_constant<formula::Op, minimum>{});
    default: return visit(std::integral_constant<formula::Op, maximum>{});
  }
}

}  // namespace einfold::arrays
