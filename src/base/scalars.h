// The C++ type behind each DType, and conversion between them as NumPy's astype does it.
#pragma once

#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <type_traits>

#include "base/dtype.h"

namespace einfold {

// A byte that is true when it is not 0. Callers' arrays may hold other values than 0 and 1.
struct Bool {
  std::uint8_t byte;
};

// A 16-bit float with `Fraction` stored fraction bits.
template <int Fraction>
struct ShortFloat {
  static constexpr int bias = (1 << (14 - Fraction)) - 1;
  static constexpr unsigned infinity = (0x7FFFU >> Fraction) << Fraction;

  std::uint16_t bits;

  // Rounds once, to the nearest and to even on a tie.
  static ShortFloat from(double value) {
    const unsigned sign = std::signbit(value) ? 0x8000U : 0U;
    const double magnitude = std::abs(value);
    unsigned result = infinity;
    if (std::isnan(value)) {
      result = infinity | (1U << (Fraction - 1));
    } else if (magnitude < power_of_two(bias + 1)) {
      const int stored = static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023;
      const int exponent = stored < 1 - bias ? 1 - bias : stored;
      // A significand that rounds up to 2 carries into the exponent, as far as infinity.
      result = (static_cast<unsigned>(exponent + bias - 1) << Fraction) +
               static_cast<unsigned>(std::rint(magnitude * power_of_two(Fraction - exponent)));
    }
    return {static_cast<std::uint16_t>(sign | result)};
  }

  float value() const {
    const unsigned magnitude = bits & 0x7FFFU;
    const int exponent = static_cast<int>(magnitude >> Fraction);
    const unsigned fraction = magnitude & ((1U << Fraction) - 1);
    double result = fraction * power_of_two(1 - bias - Fraction);
    if (magnitude >= infinity) {
      result = fraction == 0 ? HUGE_VAL : std::nan("");
    } else if (exponent > 0) {
      result = (fraction + (1U << Fraction)) * power_of_two(exponent - bias - Fraction);
    }
    return static_cast<float>(magnitude == bits ? result : -result);
  }

 private:
  static double power_of_two(int exponent) {
    return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
  }
};

using Float16 = ShortFloat<10>;
using BFloat16 = ShortFloat<7>;

template <class T>
inline constexpr bool is_complex = false;
template <class T>
inline constexpr bool is_complex<std::complex<T>> = true;
template <class T>
inline constexpr bool is_short_float = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class To, class From>
To cast_scalar(From value) {
  if constexpr (std::is_same_v<From, To>) {
    return value;
  } else if constexpr (std::is_same_v<From, Bool>) {
    return cast_scalar<To>(value.byte != 0 ? 1 : 0);
  } else if constexpr (is_short_float<From>) {
    return cast_scalar<To>(value.value());
  } else if constexpr (std::is_same_v<To, Bool>) {
    return Bool{static_cast<std::uint8_t>(value != From{})};
  } else if constexpr (is_complex<From> && is_complex<To>) {
    return To(value);
  } else if constexpr (is_complex<From>) {
    return cast_scalar<To>(value.real());
  } else if constexpr (is_complex<To>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (is_short_float<To>) {
    return To::from(static_cast<double>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    // Out of range is undefined in C++. Wrap through 64 bits, as NumPy does on common hardware.
    if (value >= 0x1p63 && value < 0x1p64)
      return static_cast<To>(static_cast<std::uint64_t>(value));
    return static_cast<To>(std::abs(value) < 0x1p63 ? static_cast<std::int64_t>(value) : INT64_MIN);
  } else {
    return static_cast<To>(value);
  }
}

// Calls `function` with a value of the type behind `dtype`.
template <class Function>
decltype(auto) visit_dtype(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::boolean: return function(Bool{});
    case DType::int8: return function(std::int8_t{});
    case DType::int16: return function(std::int16_t{});
    case DType::int32: return function(std::int32_t{});
    case DType::int64: return function(std::int64_t{});
    case DType::uint8: return function(std::uint8_t{});
    case DType::uint16: return function(std::uint16_t{});
    case DType::uint32: return function(std::uint32_t{});
    case DType::uint64: return function(std::uint64_t{});
    case DType::float16: return function(Float16{});
    case DType::bfloat16: return function(BFloat16{});
    case DType::float32: return function(float{});
    case DType::float64: return function(double{});
    case DType::complex64: return function(std::complex<float>{});
    case DType::complex128: break;
  }
  return function(std::complex<double>{});
}

}  // namespace einfold
