// What a formula's operations do to pairs of registers: complex numbers, and values with positions.
// At zeros, infinities and NaN, the complex functions have the values of the C standard's Annex G.
#pragma once

#include <numbers>

#include "base/formula_math.h"

namespace einfold::formula {

struct Pair {
  Word first, second;
};

struct Point {
  double x, y;
};

inline constexpr double log_of_two = std::numbers::ln2;
inline constexpr double right_angle = std::numbers::pi / 2;

// The square of a number between 1 / this and this neither overflows nor underflows.
inline constexpr double largest_to_square = 0x1p500;

EINFOLD_ELEMENT bool takes_pairs(const Instruction& instruction) {
  return instruction.type == Type::complex || instruction.op >= Op::first_least;
}

EINFOLD_ELEMENT bool is_infinite(double x) { return std::fabs(x) == HUGE_VAL; }

// The larger magnitude of the two parts. A NaN is passed over.
EINFOLD_ELEMENT double larger_part(Point z) {
  return std::fabs(z.x) > std::fabs(z.y) || is_nan(z.y) ? std::fabs(z.x) : std::fabs(z.y);
}

// z, scaled if its modulus could overflow or be subnormal.
EINFOLD_ELEMENT Point in_range(Point z) {
  const double scale = scale_for(larger_part(z));
  return {z.x * scale, z.y * scale};
}

EINFOLD_ELEMENT Point times(Point a, Point b) {
  return {(a.x * b.x) - (a.y * b.y), (a.x * b.y) + (a.y * b.x)};
}

// Smith's method, which does not square the divisor.
EINFOLD_ELEMENT Point over(Point a, Point b) {
  if (b.x == 0 && b.y == 0) return {a.x / std::fabs(b.x), a.y / std::fabs(b.y)};
  if (std::fabs(b.x) < std::fabs(b.y)) {
    a = {a.y, -a.x};
    b = {b.y, -b.x};
  }
  const double ratio = b.y / b.x;
  const double divisor = b.x + (b.y * ratio);
  return {(a.x + (a.y * ratio)) / divisor, (a.y - (a.x * ratio)) / divisor};
}

EINFOLD_ELEMENT Point square_root(Point z) {
  if (is_infinite(z.y)) return {HUGE_VAL, z.y};
  if (z.x == 0 && z.y == 0) return {0, z.y};
  const Point w = in_range(z);
  const double scale = scale_for(larger_part(z));
  double larger = std::sqrt((std::fabs(w.x) + std::hypot(w.x, w.y)) / 2);
  if (scale != 1) larger /= std::sqrt(scale);
  const double smaller = std::fabs(z.y) / (2 * larger);
  if (z.x >= 0) return {larger, std::copysign(smaller, z.y)};
  return {smaller, std::copysign(larger, z.y)};
}

// z / |z|. As in NumPy, one infinite part decides the direction.
EINFOLD_ELEMENT Point direction(Point z) {
  if (z.x == 0 && z.y == 0) return {0, 0};
  if (is_infinite(z.x) != is_infinite(z.y)) {
    return is_infinite(z.x) ? Point{std::copysign(1.0, z.x), 0} : Point{0, std::copysign(1.0, z.y)};
  }
  const Point w = in_range(z);
  const double radius = std::hypot(w.x, w.y);
  if (larger_part(z) <= largest_to_square) return {w.x / radius, w.y / radius};
  return {z.x / radius / product_scale, z.y / radius / product_scale};  // w's lesser part may be 0
}

// log |z|. Near the unit circle it is found from |z|^2 - 1, without rounding the squares.
EINFOLD_ELEMENT double log_modulus(Point z) {
  const double larger = larger_part(z);
  const Point w = in_range(z);
  const double radius = std::hypot(w.x, w.y);
  const double scale = scale_for(larger);
  if (scale != 1) return std::log(radius) - std::log(scale);
  if (radius > 0.7 && radius < 1.4) {
    const double smaller = std::fmin(std::fabs(z.x), std::fabs(z.y));
    return std::log1p(std::fma(smaller, smaller, std::fma(larger, larger, -1.0))) / 2;
  }
  return std::log(radius);
}

EINFOLD_ELEMENT Point logarithm(Point z) { return {log_modulus(z), std::atan2(z.y, z.x)}; }

EINFOLD_ELEMENT Point logarithm_of_one_plus(Point z) {
  const Point sum{1 + z.x, z.y};
  const bool is_small = std::fabs(z.x) < 0.5 && std::fabs(z.y) < 0.5;
  return {is_small ? std::log1p((z.x * (2 + z.x)) + (z.y * z.y)) / 2 : log_modulus(sum),
          std::atan2(sum.y, sum.x)};
}

// a * b, except that 0 times an infinity or a NaN is 0.
EINFOLD_ELEMENT double keeping_zero(double a, double b) {
  return a == 0 || b == 0 ? std::copysign(0.0, a) * std::copysign(1.0, b) : a * b;
}

// Functions of e^z.
EINFOLD_ELEMENT Point exponential(Op op, Point z) {
  const double sine = std::sin(z.y);
  const bool has_no_angle = is_nan(sine);
  if (has_no_angle && z.x != 0 && !is_infinite(z.x)) return {sine, sine};
  const double cosine = has_no_angle && z.x != 0 ? 1 : std::cos(z.y);
  const bool is_plain = op == Op::exp || op == Op::expm1;
  const double height = is_plain ? z.x : std::fabs(z.x);
  const double side = std::copysign(1.0, z.x);
  if (op == Op::tanh && height > 20) {
    return {side, keeping_zero(4 * sine * cosine, std::exp(-2 * height))};
  }
  if (height > 700) {  // e^height may overflow, though its product with a sine does not
    const double root = std::exp(height / 4);
    const double first = is_plain ? root : root / 2;
    const auto grown = [&](double part) {
      return part == 0 ? part : part * first * root * root * root;
    };
    return {grown(op == Op::sinh ? side * cosine : cosine),
            grown(op == Op::cosh ? side * sine : sine)};
  }
  if (is_plain) {
    const double radius = std::exp(z.x);
    const double versine = cosine > 0 && !has_no_angle ? sine * sine / (1 + cosine) : 1 - cosine;
    return {op == Op::exp ? radius * cosine : (std::expm1(z.x) * cosine) - versine,
            keeping_zero(radius, sine)};
  }
  const double odd = std::sinh(z.x);
  const double even = std::cosh(z.x);
  if (op == Op::sinh) return {keeping_zero(odd, cosine), keeping_zero(even, sine)};
  if (op == Op::cosh) return {even * cosine, keeping_zero(odd, sine)};
  const double norm = (odd * odd) + (cosine * cosine);
  return {keeping_zero(odd, even / norm), keeping_zero(sine, cosine / norm)};
}

// Kahan's forms, which keep the signs of zeros on the branch cuts. Far from 0, all three functions
// are logarithms of 2z, turned by some right angles.
EINFOLD_ELEMENT Point inverse_sine(Op op, Point z) {
  if (larger_part(z) > largest_to_square || (z.x == 0 && is_nan(z.y))) {
    const double height = log_modulus(z) + log_of_two;
    const double above = z.x == 0 ? 1 : std::fabs(z.y);
    if (op == Op::asin) return {std::atan2(z.x, above), std::copysign(height, z.y)};
    const double angle = std::atan2(above, z.x);
    if (op == Op::acosh) return {height, std::copysign(angle, z.y)};
    return {angle, -std::copysign(height, z.y)};
  }
  const Point p = square_root(op == Op::acosh ? Point{z.x - 1, z.y} : Point{1 - z.x, -z.y});
  const Point q = square_root({1 + z.x, z.y});
  const double height =
      std::asinh(op == Op::acosh ? (p.x * q.x) + (p.y * q.y) : (p.x * q.y) - (p.y * q.x));
  if (op == Op::asin) return {std::atan2(z.x, (p.x * q.x) - (p.y * q.y)), height};
  const double angle = 2 * std::atan2(op == Op::acosh ? p.y : p.x, q.x);
  if (op == Op::acosh) return {height, angle};
  return {angle, -height};
}

EINFOLD_ELEMENT Point inverse_tanh(Point z) {
  const double x = std::fabs(z.x);
  const double y = std::fabs(z.y);
  if (larger_part(z) > largest_to_square) {  // 1 / z, plus or minus i pi / 2
    const double half = std::hypot(x / 2, y / 2);
    return {std::copysign(is_infinite(half) ? 0 : x / 4 / half / half, z.x),
            is_nan(y) || is_nan(half) ? NAN : std::copysign(right_angle, z.y)};
  }
  const double real = x == 1 && y < 1 / largest_to_square
                          ? (log_of_two - std::log(y)) / 2
                          : std::log1p(4 * x / (((1 - x) * (1 - x)) + (y * y))) / 4;
  return {x == 0 ? z.x : std::copysign(real, z.x),
          std::atan2(2 * z.y, ((1 - x) * (1 + x)) - (y * y)) / 2};
}

// The exponent is not 0.
EINFOLD_ELEMENT Point whole_power(Point base, int exponent) {
  int left = exponent < 0 ? -exponent : exponent;
  for (; left % 2 == 0; left /= 2) base = times(base, base);
  Point product = base;
  while ((left /= 2) != 0) {
    base = times(base, base);
    if (left % 2 != 0) product = times(product, base);
  }
  return exponent < 0 ? over({1, 0}, product) : product;
}

// A formula gets sin, cos, tan, atan and asinh from their siblings, by multiplying with i.
EINFOLD_ELEMENT Point complex_function(Op op, Point a, Point b) {
  switch (op) {
    case Op::add: return {a.x + b.x, a.y + b.y};
    case Op::scaled_multiply: return times(in_range(a), in_range(b));
    case Op::divide: return over(a, b);
    case Op::sign: return direction(a);
    case Op::sqrt: return square_root(a);
    case Op::log1p: return logarithm_of_one_plus(a);
    case Op::asin:
    case Op::acos:
    case Op::acosh: return inverse_sine(op, a);
    case Op::atanh: return inverse_tanh(a);
    case Op::power:
      if (b.x == 0 && b.y == 0) return {1, 0};
      if (a.x == 0 && a.y == 0) return {b.x > 0 ? 0.0 : NAN, b.x > 0 ? 0.0 : NAN};
      if (b.y == 0 && std::fabs(b.x) < 100 && b.x == std::rint(b.x)) {
        return whole_power(a, static_cast<int>(b.x));
      }
      [[fallthrough]];
    case Op::log:
      a = logarithm(a);
      if (op == Op::log) return a;
      a = b.y == 0 ? Point{a.x * b.x, a.y * b.x} : times(a, b);  // the logarithm may be infinite
      op = Op::exp;
      [[fallthrough]];
    default: return exponential(op, a);
  }
}

// A NaN beats all, and the earlier position wins a tie.
template <class T>
EINFOLD_ELEMENT Pair first_best(bool wants_least, Pair a, Pair b) {
  const T x = from_word<T>(a.first);
  const T y = from_word<T>(b.first);
  const bool tie = x == y || (is_nan(x) && is_nan(y));
  // NOLINTNEXTLINE(*-nested-conditional-operator)
  return (tie ? a.second < b.second : is_nan(x) || (wants_least ? x < y : x > y)) ? a : b;
}

EINFOLD_ELEMENT Pair evaluate_pair(Op op, Type type, Pair a, Pair b) {
  if (type == Type::real) return first_best<double>(op == Op::first_least, a, b);
  if (type == Type::integer) return first_best<Integer>(op == Op::first_least, a, b);
  if (type == Type::natural) return first_best<Word>(op == Op::first_least, a, b);
  const Point p{from_word<double>(a.first), from_word<double>(a.second)};
  const Point q{from_word<double>(b.first), from_word<double>(b.second)};
  if (op >= Op::minimum && op <= Op::fmax) {
    const bool nan_wins = op == Op::minimum || op == Op::maximum;
    if (is_nan(p.x) || is_nan(p.y)) return nan_wins ? a : b;
    if (is_nan(q.x) || is_nan(q.y)) return nan_wins ? b : a;
    const bool is_less = p.x < q.x || (p.x == q.x && p.y < q.y);
    return is_less == (op == Op::minimum || op == Op::fmin) ? a : b;
  }
  const Point result = complex_function(op, p, q);
  return {to_word(result.x), to_word(result.y)};
}

}  // namespace einfold::formula
