// The arithmetic of the small factorizations. This folder compiles both as GPU code and as plain
// C++, so that simulated GPUs run the very algorithms of the real ones.
#pragma once

#include <cmath>
#include <type_traits>

#ifdef __CUDACC__
#define EINFOLD_ON_CHIP __device__ __forceinline__
#define EINFOLD_UNROLLED _Pragma("unroll 4")
#define EINFOLD_ROLLED _Pragma("unroll 1")
#else
#define EINFOLD_ON_CHIP inline
#define EINFOLD_UNROLLED
#define EINFOLD_ROLLED
#endif

namespace einfold::gpu::small {

template <class Real>
struct alignas(2 * sizeof(Real)) Pair {
  using Part = Real;
  Real re, im;
};

template <class T>
inline constexpr bool is_pair = !std::is_floating_point_v<T>;

template <class T>
using RealPart = typename std::conditional_t<is_pair<T>, T, Pair<T>>::Part;

template <class Real>
inline constexpr Real epsilon = sizeof(Real) == 4 ? 0x1p-23 : 0x1p-52;

// A sum of squares below this may have lost digits to underflow.
template <class Real>
inline constexpr Real least_square = static_cast<Real>(sizeof(Real) == 4 ? 0x1p-100 : 0x1p-960);

template <class T>
EINFOLD_ON_CHIP T number(RealPart<T> re, [[maybe_unused]] RealPart<T> im = 0) {
  if constexpr (is_pair<T>) {
    return {re, im};
  } else {
    return re;
  }
}

template <class T>
EINFOLD_ON_CHIP RealPart<T> real(T a) {
  if constexpr (is_pair<T>) {
    return a.re;
  } else {
    return a;
  }
}

template <class T>
EINFOLD_ON_CHIP RealPart<T> imag([[maybe_unused]] T a) {
  if constexpr (is_pair<T>) {
    return a.im;
  } else {
    return 0;
  }
}

template <class Real>
EINFOLD_ON_CHIP Pair<Real> operator+(Pair<Real> a, Pair<Real> b) {
  return {a.re + b.re, a.im + b.im};
}
template <class Real>
EINFOLD_ON_CHIP Pair<Real> operator-(Pair<Real> a, Pair<Real> b) {
  return {a.re - b.re, a.im - b.im};
}
template <class Real>
EINFOLD_ON_CHIP Pair<Real> operator-(Pair<Real> a) {
  return {-a.re, -a.im};
}
template <class Real>
EINFOLD_ON_CHIP Pair<Real> operator*(Real a, Pair<Real> b) {
  return {a * b.re, a * b.im};
}
template <class Real>
EINFOLD_ON_CHIP Pair<Real> operator*(Pair<Real> a, Pair<Real> b) {
  return {(a.re * b.re) - (a.im * b.im), (a.re * b.im) + (a.im * b.re)};
}

// sum + a * b, in an order that takes only fused operations.
template <class T>
EINFOLD_ON_CHIP T fused(T a, T b, T sum) {
  if constexpr (is_pair<T>) {
    return {sum.re + (a.re * b.re) - (a.im * b.im), sum.im + (a.re * b.im) + (a.im * b.re)};
  } else {
    return sum + (a * b);
  }
}

template <class T>
EINFOLD_ON_CHIP T conj(T a) {
  return number<T>(real(a), -imag(a));
}

// sum + |a|^2
template <class T>
EINFOLD_ON_CHIP RealPart<T> plus_square(T a, RealPart<T> sum) {
  sum += real(a) * real(a);
  return is_pair<T> ? sum + (imag(a) * imag(a)) : sum;
}

template <class T>
EINFOLD_ON_CHIP RealPart<T> square(T a) {
  return is_pair<T> ? plus_square(real(a), imag(a) * imag(a)) : real(a) * real(a);
}

template <class Real>
EINFOLD_ON_CHIP Real inverse_root(Real a) {
#ifdef __CUDACC__
  return rsqrt(a);
#else
  return 1 / std::sqrt(a);
#endif
}

// To 20 bits or more, in a fraction of the time. `a` must be a normal number.
template <class Real>
EINFOLD_ON_CHIP Real rough_inverse_root(Real a) {
#ifdef __CUDACC__
  if constexpr (sizeof(Real) == 8) {
    asm("rsqrt.approx.ftz.f64 %0, %0;" : "+d"(a));
    return a;
  }
#endif
  return inverse_root(a);
}

// The larger of the two parts, or infinity if one is not finite.
template <class T>
EINFOLD_ON_CHIP RealPart<T> extent(T a) {
  const RealPart<T> re = std::fabs(real(a));
  const RealPart<T> im = std::fabs(imag(a));
  const auto infinity = static_cast<RealPart<T>>(HUGE_VAL);
  return re < infinity && im < infinity ? std::fmax(re, im) : infinity;
}

// It squares nothing, and so holds for huge and tiny numbers. A number over itself is exactly 1.
template <class T>
EINFOLD_ON_CHIP T quotient(T a, T b) {
  if constexpr (is_pair<T>) {
    if (a.re == b.re && a.im == b.im) return {1, 0};
    if (std::fabs(b.re) < std::fabs(b.im)) {
      a = {a.im, -a.re};
      b = {b.im, -b.re};
    }
    const RealPart<T> ratio = b.im / b.re;
    const RealPart<T> divisor = b.re + (b.im * ratio);
    return {(a.re + (a.im * ratio)) / divisor, (a.im - (a.re * ratio)) / divisor};
  } else {
    return a / b;
  }
}

// A power of two in two factors, since it may be beyond the type's range.
template <class Real>
struct Power {
  Real first, second;

  EINFOLD_ON_CHIP explicit Power(int exponent)
      : first(std::ldexp(Real{1}, exponent / 2)),
        second(std::ldexp(Real{1}, exponent - (exponent / 2))) {}

  template <class T>
  EINFOLD_ON_CHIP T times(T a) const {
    return second * (first * a);
  }
};

}  // namespace einfold::gpu::small
