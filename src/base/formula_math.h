// What a formula's operations do to real numbers and integers, as NumPy does it. The CPU's and the
// GPU's kernels are both built from this.
#pragma once

#include <cmath>
#include <type_traits>

#include "base/formula.h"

#if defined(__CUDACC__) || defined(__HIPCC__)
#define EINFOLD_ELEMENT __host__ __device__ inline __attribute__((always_inline))
#else
#define EINFOLD_ELEMENT inline
#endif

namespace einfold::formula {

using Integer = std::int64_t;

// A single is in the low half of its word.
template <class T>
EINFOLD_ELEMENT T from_word(Word word) {
  const std::conditional_t<sizeof(T) == 4, std::uint32_t, Word> bits = word;
  T value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
EINFOLD_ELEMENT Word to_word(T value) {
  std::conditional_t<sizeof(T) == 4, std::uint32_t, Word> bits;
  __builtin_memcpy(&bits, &value, sizeof value);
  return bits;
}

template <class T>
EINFOLD_ELEMENT bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

// Adding a number whose last digit is worth that of the short float does the rounding.
template <int Fraction>
EINFOLD_ELEMENT float round_to_short(double x) {
  constexpr Word bias = (1U << (14 - Fraction)) - 1;
  const auto limit = from_word<double>((1024 + bias) << 52U);
  const double magnitude = std::fabs(x);
  const Word exponent = to_word(magnitude > limit ? limit : magnitude) >> 52U;
  const Word normal = exponent < 1024 - bias ? 1024 - bias : exponent;
  const auto shifter = from_word<double>(((normal + 52 - Fraction) & 0x7FFU) << 52U);
  const double rounded = (magnitude + shifter) - shifter;
  return static_cast<float>(std::copysign(rounded >= limit ? HUGE_VAL : rounded, x));
}

// Out of range, it wraps through 64 bits, as cast_scalar() does.
EINFOLD_ELEMENT Integer whole_part(double x) {
  const double wrapped = x >= 0x1p63 ? x - 0x1p64 : x;
  return static_cast<Integer>(x < 0x1p64 && x > -0x1p63 ? wrapped : -0x1p63);
}

// Philox4x32-10, of Salmon, Moraes, Dror and Shaw (2011). It gives the first half of the result.
EINFOLD_ELEMENT Word random_bits(Word counter, Word key, Word stream) {
  constexpr Word low = 0xFFFFFFFFU;
  Word x0 = counter & low;
  Word x1 = counter >> 32U;
  Word x2 = stream & low;
  Word x3 = stream >> 32U;
  for (Word round = 0; round < 10; ++round) {
    const Word first = x0 * 0xD2511F53U;
    const Word second = x2 * 0xCD9E8D57U;
    x0 = ((second >> 32U) ^ x1 ^ (key + (round * 0x9E3779B9U))) & low;
    x2 = ((first >> 32U) ^ x3 ^ ((key >> 32U) + (round * 0xBB67AE85U))) & low;
    x1 = second & low;
    x3 = first & low;
  }
  return x0 | (x1 << 32U);
}

// Brings a magnitude between 2^-500 and 2^500, where the product of any two is a normal number.
EINFOLD_ELEMENT double scale_for(double size) {
  const double upward = size < 0x1p-500 ? product_scale : 1;
  return size > 0x1p500 ? 1 / product_scale : upward;
}

// This is kept out of visit_basic(), where it makes the GPU's common kernel spill registers.
EINFOLD_ELEMENT double scaled_product(double x, double y) {
  return (x * scale_for(std::fabs(x))) * (y * scale_for(std::fabs(y)));
}

// Cheap operations get loops of their own. Each visit_ function below calls visit(T{}, function)
// and returns true if `op` is among its operations.
template <class T, class Visit>
EINFOLD_ELEMENT bool visit_ordered(Op op, const Visit& visit) {
  switch (op) {
    case Op::less: return visit(T{}, [](T x, T y) -> Integer { return x < y; });
    case Op::less_equal: return visit(T{}, [](T x, T y) -> Integer { return x <= y; });
    // NOLINTNEXTLINE(*-nested-conditional-operator)
    case Op::minimum: return visit(T{}, [](T x, T y) { return is_nan(x) ? x : (x < y ? x : y); });
    // NOLINTNEXTLINE(*-nested-conditional-operator)
    case Op::maximum: return visit(T{}, [](T x, T y) { return is_nan(x) ? x : (x > y ? x : y); });
    case Op::to_single: return visit(T{}, [](T x, T) { return static_cast<float>(x); });
    case Op::to_real: return visit(T{}, [](T x, T) { return static_cast<double>(x); });
    default: return false;
  }
}

template <class T, class Visit>
EINFOLD_ELEMENT bool visit_arithmetic(Op op, const Visit& visit) {
  switch (op) {
    case Op::add: return visit(T{}, [](T x, T y) { return x + y; });
    case Op::subtract: return visit(T{}, [](T x, T y) { return x - y; });
    case Op::multiply: return visit(T{}, [](T x, T y) { return x * y; });
    case Op::copy: return visit(T{}, [](T x, T) { return x; });
    case Op::equal: return visit(T{}, [](T x, T y) -> Integer { return x == y; });
    case Op::not_equal: return visit(T{}, [](T x, T y) -> Integer { return x != y; });
    default: return false;
  }
}

template <class T, class Visit>
EINFOLD_ELEMENT bool visit_floating(Op op, const Visit& visit) {
  switch (op) {
    case Op::divide: return visit(T{}, [](T x, T y) { return x / y; });
    case Op::negative: return visit(T{}, [](T x, T) { return -x; });
    case Op::absolute: return visit(T{}, [](T x, T) -> T { return std::fabs(x); });
    case Op::sqrt: return visit(T{}, [](T x, T) -> T { return std::sqrt(x); });
    case Op::floor: return visit(T{}, [](T x, T) -> T { return std::floor(x); });
    case Op::rint: return visit(T{}, [](T x, T) -> T { return std::rint(x); });
    default: return visit_arithmetic<T>(op, visit) || visit_ordered<T>(op, visit);
  }
}

// Signed integers wrap, so they are unsigned wherever the bits come out the same.
template <class Visit>
EINFOLD_ELEMENT bool visit_basic(Op op, Type type, const Visit& visit) {
  if (type == Type::real) return visit_floating<double>(op, visit);
  if (type == Type::single) return visit_floating<float>(op, visit);
  switch (op) {
    case Op::bit_and: return visit(Word{}, [](Word x, Word y) { return x & y; });
    case Op::bit_or: return visit(Word{}, [](Word x, Word y) { return x | y; });
    case Op::bit_xor: return visit(Word{}, [](Word x, Word y) { return x ^ y; });
    case Op::shift_left: return visit(Word{}, [](Word x, Word y) { return y < 64 ? x << y : 0; });
    case Op::shift_right:
      if (type == Type::natural) {
        return visit(Word{}, [](Word x, Word y) { return y < 64 ? x >> y : 0; });
      }
      return visit(Word{},
                   [](Word x, Word y) { return from_word<Integer>(x) >> (y < 64 ? y : 63); });
    default:
      return visit_arithmetic<Word>(op, visit) ||
             (type == Type::natural ? visit_ordered<Word>(op, visit)
                                    : visit_ordered<Integer>(op, visit));
  }
}

// The remainder has the divisor's sign, and the quotient is the whole number that goes with it.
template <class T>
EINFOLD_ELEMENT T floored_division(bool wants_quotient, T x, T y) {
  const T cut = std::fmod(x, y);
  if (y == 0) return wants_quotient ? x / y : cut;
  const bool wraps = cut != 0 && (y < 0) != (cut < 0);
  // NOLINTNEXTLINE(*-nested-conditional-operator)
  if (!wants_quotient) return cut == 0 ? std::copysign(T{0}, y) : (wraps ? cut + y : cut);
  const T near = ((x - cut) / y) - (wraps ? 1 : 0);
  if (near == 0) return std::copysign(T{0}, x / y);
  const T below = std::floor(near);
  return near - below > T{0.5} ? below + 1 : below;
}

template <class T>
EINFOLD_ELEMENT T floating_function(Op op, T x, T y) {
  switch (op) {
    case Op::floor_divide:
    case Op::remainder: return floored_division(op == Op::floor_divide, x, y);
    case Op::fmod: return std::fmod(x, y);
    case Op::power: return std::pow(x, y);
    case Op::fmin: return x < y || is_nan(y) ? x : y;
    case Op::fmax: return x > y || is_nan(y) ? x : y;
    case Op::sign: return is_nan(x) ? x : static_cast<T>((x > 0 ? 1 : 0) - (x < 0 ? 1 : 0));
    case Op::ceil: return std::ceil(x);
    case Op::trunc: return std::trunc(x);
    case Op::cbrt: return std::cbrt(x);
    case Op::exp: return std::exp(x);
    case Op::exp2: return std::exp2(x);
    case Op::expm1: return std::expm1(x);
    case Op::log: return std::log(x);
    case Op::log2: return std::log2(x);
    case Op::log10: return std::log10(x);
    case Op::log1p: return std::log1p(x);
    case Op::sin: return std::sin(x);
    case Op::cos: return std::cos(x);
    case Op::tan: return std::tan(x);
    case Op::asin: return std::asin(x);
    case Op::acos: return std::acos(x);
    case Op::atan: return std::atan(x);
    case Op::sinh: return std::sinh(x);
    case Op::cosh: return std::cosh(x);
    case Op::tanh: return std::tanh(x);
    case Op::asinh: return std::asinh(x);
    case Op::acosh: return std::acosh(x);
    case Op::atanh: return std::atanh(x);
    case Op::erf: return std::erf(x);
    case Op::erfc: return std::erfc(x);
    case Op::atan2: return std::atan2(x, y);
    case Op::hypot: {  // CUDA's may round the largest number up, even beside a negligible one
      const double length = std::hypot(x, y);
      const double sum = std::fabs(x) + std::fabs(y);
      return sum < length ? sum : length;
    }
    case Op::copysign: return std::copysign(x, y);
    case Op::nextafter: return std::nextafter(x, y);
    default:  // logaddexp; equal infinities have no difference
      return (x > y ? x : y) + std::log1p(std::exp(x == y ? T{0} : -std::fabs(x - y)));
  }
}

template <class T>
EINFOLD_ELEMENT Word other_floating(Op op, T x, T y) {
  switch (op) {
    case Op::to_integer: return whole_part(x);
    case Op::round_to_float16: return to_word(round_to_short<10>(x));
    case Op::round_to_bfloat16: return to_word(round_to_short<7>(x));
    case Op::signbit: return to_word(x) >> ((8 * sizeof x) - 1);
    default: return to_word(floating_function(op, x, y));
  }
}

// Division by zero gives 0.
EINFOLD_ELEMENT Word other_integer(Op op, bool is_signed, Word x, Word y) {
  const bool x_is_negative = is_signed && (x >> 63U) != 0;
  const bool y_is_negative = is_signed && (y >> 63U) != 0;
  const Word magnitude = x_is_negative ? 0 - x : x;
  if (op == Op::negative) return 0 - x;
  if (op == Op::absolute) return magnitude;
  if (op == Op::sign) return x_is_negative ? ~Word{0} : static_cast<Word>(x != 0);
  if (op == Op::power) {
    Word product = 1;
    for (; y != 0; y >>= 1U, x *= x) product *= (y & 1U) != 0 ? x : 1;
    return product;
  }
  if (y == 0) return 0;
  const Word unsigned_quotient = magnitude / (y_is_negative ? 0 - y : y);
  Word quotient = x_is_negative == y_is_negative ? unsigned_quotient : 0 - unsigned_quotient;
  if (op == Op::divide) return quotient;  // toward zero
  if (op != Op::fmod && x_is_negative != y_is_negative && quotient * y != x) --quotient;
  return op == Op::floor_divide ? quotient : x - (quotient * y);
}

// Any operation on single registers that visit_basic() does not know, but for select and random.
EINFOLD_ELEMENT Word evaluate_other(Op op, Type type, Word x, Word y) {
  if (op == Op::scaled_multiply)
    return to_word(scaled_product(from_word<double>(x), from_word<double>(y)));
  if (type == Type::real) return other_floating(op, from_word<double>(x), from_word<double>(y));
  if (type == Type::single) return other_floating(op, from_word<float>(x), from_word<float>(y));
  return other_integer(op, type == Type::integer, x, y);
}

}  // namespace einfold::formula
