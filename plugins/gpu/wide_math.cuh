// The arithmetic of the factorizations' kernels. They compute in double precision whatever they
// store.
#pragma once

#include "base/dense.h"
#include "gpu/elements.cuh"

namespace einfold::gpu::wide {

// Not an aggregate: in `condition ? x : Pair{real}`, nvcc 13.0 can leave the omitted part unset.
struct alignas(16) Pair {
  double re, im;

  Pair() = default;
  __device__ explicit Pair(double real) : re(real), im(0) {}
  __device__ Pair(double real, double imaginary) : re(real), im(imaginary) {}
};

template <class T>
inline constexpr bool is_complex = !std::is_floating_point_v<T>;
template <class T>
using Wide = std::conditional_t<is_complex<T>, Pair, double>;

__device__ inline Pair operator+(Pair a, Pair b) { return {a.re + b.re, a.im + b.im}; }
__device__ inline Pair operator-(Pair a, Pair b) { return {a.re - b.re, a.im - b.im}; }
__device__ inline Pair operator-(Pair a) { return {-a.re, -a.im}; }
__device__ inline Pair operator*(double a, Pair b) { return {a * b.re, a * b.im}; }
__device__ inline Pair operator*(Pair a, Pair b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// sum + a * b
__device__ inline double fused(double a, double b, double sum) { return fma(a, b, sum); }
__device__ inline Pair fused(Pair a, Pair b, Pair sum) {
  return {fma(-a.im, b.im, fma(a.re, b.re, sum.re)), fma(a.im, b.re, fma(a.re, b.im, sum.im))};
}

__device__ inline double conj(double a) { return a; }
__device__ inline Pair conj(Pair a) { return {a.re, -a.im}; }
__device__ inline double real(double a) { return a; }
__device__ inline double real(Pair a) { return a.re; }
__device__ inline double imag(double) { return 0; }
__device__ inline double imag(Pair a) { return a.im; }
__device__ inline double squared(double a) { return a * a; }
__device__ inline double squared(Pair a) { return a.re * a.re + a.im * a.im; }

template <class T>
__device__ Wide<T> widen(T a) {
  if constexpr (is_complex<T>) {
    return {a.re, a.im};
  } else {
    return a;
  }
}

template <class T>
__device__ T narrow(Wide<T> a) {
  if constexpr (is_complex<T>) {
    return {static_cast<decltype(T::re)>(a.re), static_cast<decltype(T::re)>(a.im)};
  } else {
    return static_cast<T>(a);
  }
}

// H = I - tau v v^H with H^H (head, tail) = (beta, 0), where v = (1, scale * tail).
template <class W>
struct Reflector {
  W tau{}, scale{};
  double beta;

  __device__ Reflector(W head, double tail_squared) : beta(real(head)) {
    // The matrix has an entry above 1e-38, so a column whose squares underflow is far below
    // rounding.
    const double total = squared(head) + tail_squared;
    if (total < 1e-280 || (tail_squared == 0 && imag(head) == 0)) return;
    beta = -copysign(sqrt(total), real(head));
    const W pivot = head - W{beta};
    tau = (-1 / beta) * pivot;
    scale = (1 / squared(pivot)) * conj(pivot);
  }
};

template <class T>
struct Operand {
  T* data;
  int rows, columns;
  Index leading;

  explicit Operand(const DenseOperand& given)
      : data(static_cast<T*>(given.data)),
        rows(static_cast<int>(given.rows)),
        columns(static_cast<int>(given.columns)),
        leading(given.column_stride) {}

  __device__ T& operator()(Index row, Index column) const { return data[row + column * leading]; }
};

}  // namespace einfold::gpu::wide
