// What a formula's operations do to pairs of registers: complex numbers, and values with positions.
#pragma once

#include "base/formula_math.h"

namespace einfold::formula {

struct Pair {
  Word first, second;
};

struct Point {
  double x, y;
};

EINFOLD_ELEMENT bool takes_pairs(const Instruction& instruction) {
  return instruction.type == Type::complex || instruction.op >= Op::first_least;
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
  const double scale = 1 / (b.x + (b.y * ratio));
  return {(a.x + (a.y * ratio)) * scale, (a.y - (a.x * ratio)) * scale};
}

EINFOLD_ELEMENT Point square_root(Point z) {
  if (std::fabs(z.y) == HUGE_VAL) return {HUGE_VAL, z.y};
  if (z.x == 0 && z.y == 0) return {0, z.y};
  const double larger = std::sqrt((std::fabs(z.x) / 2) + std::hypot(z.x / 2, z.y / 2));
  const double smaller = std::fabs(z.y) / (2 * larger);
  if (z.x >= 0) return {larger, std::copysign(smaller, z.y)};
  return {smaller, std::copysign(larger, z.y)};
}

// large * small, except that 0 times infinity gives 0 and not NaN.
EINFOLD_ELEMENT double scaled(double large, double small) {
  return small == 0 ? small * std::copysign(1.0, large) : large * small;
}

EINFOLD_ELEMENT Point logarithm(Point z) {
  const double radius = std::hypot(z.x, z.y);
  const bool is_near_one = radius > 0.7 && radius < 1.4;
  return {is_near_one ? std::log1p(((z.x - 1) * (z.x + 1)) + (z.y * z.y)) / 2 : std::log(radius),
          std::atan2(z.y, z.x)};
}

// Functions of e^z.
EINFOLD_ELEMENT Point exponential(Op op, Point z) {
  const double sine = std::sin(z.y);
  const double cosine = std::cos(z.y);
  if (op == Op::exp || op == Op::expm1) {
    const double radius = std::exp(z.x);
    const double versine = cosine > 0 ? sine * sine / (1 + cosine) : 1 - cosine;
    return {op == Op::exp ? radius * cosine : (std::expm1(z.x) * cosine) - versine,
            scaled(radius, sine)};
  }
  const double odd = std::sinh(z.x);
  const double even = std::cosh(z.x);
  if (op == Op::sinh) return {odd * cosine, scaled(even, sine)};
  if (op == Op::cosh) return {even * cosine, scaled(odd, sine)};
  const double norm = (odd * odd) + (cosine * cosine);
  return {std::fabs(z.x) > 20 ? std::copysign(1.0, z.x) : odd * even / norm, sine * cosine / norm};
}

// Kahan's forms, which keep the signs of zeros on the branch cuts.
EINFOLD_ELEMENT Point inverse_sine(Op op, Point z) {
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
  return {std::copysign(std::log1p(4 * x / (((1 - x) * (1 - x)) + (z.y * z.y))) / 4, z.x),
          std::atan2(2 * z.y, ((1 - x) * (1 + x)) - (z.y * z.y)) / 2};
}

EINFOLD_ELEMENT Point whole_power(Point base, int exponent) {
  Point product{1, 0};
  for (int left = exponent < 0 ? -exponent : exponent; left != 0; left /= 2) {
    if (left % 2 != 0) product = times(product, base);
    base = times(base, base);
  }
  return exponent < 0 ? over({1, 0}, product) : product;
}

// A formula gets sin, cos, tan, atan and asinh from their siblings, by multiplying with i.
EINFOLD_ELEMENT Point complex_function(Op op, Point a, Point b) {
  switch (op) {
    case Op::add: return {a.x + b.x, a.y + b.y};
    case Op::multiply: return times(a, b);
    case Op::divide: return over(a, b);
    case Op::sqrt: return square_root(a);
    case Op::asin:
    case Op::acos:
    case Op::acosh: return inverse_sine(op, a);
    case Op::atanh: return inverse_tanh(a);
    case Op::power:
      if (b.y == 0 && std::fabs(b.x) < 100 && b.x == std::rint(b.x)) {
        return whole_power(a, static_cast<int>(b.x));
      }
      if (a.x == 0 && a.y == 0) return {b.x > 0 ? 0.0 : NAN, b.x > 0 ? 0.0 : NAN};
      [[fallthrough]];
    case Op::log:
      a = logarithm(a);
      if (op == Op::log) return a;
      a = times(a, b);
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
