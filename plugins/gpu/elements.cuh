// Element types in device code, and einsum's arithmetic on them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "gpu/kernels.h"

namespace einfold::gpu {

template <class Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real re, im;
};

struct Bool {
  std::uint8_t byte;
};

// `Count` elements that move as one.
template <class T, int Count>
struct alignas(Count * sizeof(T)) Vector {
  T at[Count];
};

// sum + a * b. Integers wrap, and booleans give the OR of ANDs.
template <class T>
__device__ __forceinline__ T multiply_add(T a, T b, T sum) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(sum + static_cast<std::common_type_t<T, unsigned>>(a) * b);
  } else {
    return fma(a, b, sum);
  }
}

template <class Real>
__device__ __forceinline__ Complex<Real> multiply_add(Complex<Real> a, Complex<Real> b,
                                                      Complex<Real> sum) {
  return {fma(-a.im, b.im, fma(a.re, b.re, sum.re)), fma(a.im, b.re, fma(a.re, b.im, sum.im))};
}

__device__ __forceinline__ Bool multiply_add(Bool a, Bool b, Bool sum) {
  return {static_cast<std::uint8_t>((sum.byte != 0) | ((a.byte != 0) & (b.byte != 0)))};
}

template <class T>
__device__ __forceinline__ T add(T a, T b) {
  return static_cast<T>(a + b);
}

template <class Real>
__device__ __forceinline__ Complex<Real> add(Complex<Real> a, Complex<Real> b) {
  return {a.re + b.re, a.im + b.im};
}

__device__ __forceinline__ Bool add(Bool a, Bool b) {
  return {static_cast<std::uint8_t>((a.byte | b.byte) != 0)};
}

template <class T>
struct Tensors {
  const T* a;
  const T* b;
  T* c;
  const int* flag;
  bool accumulate;

  explicit Tensors(const einfold_kernel_args& args)
      : a(static_cast<const T*>(args.a)),
        b(static_cast<const T*>(args.b)),
        c(static_cast<T*>(args.c)),
        flag(static_cast<const int*>(args.workspace)),
        accumulate(args.accumulate != 0) {}

  __device__ __forceinline__ void put(T* where, T value) const {
    *where = accumulate ? add(*where, value) : value;
  }
};

// Calls `function` with a value of one of BLAS's types.
template <class Function>
cudaError_t visit_floating(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::float32: return function(float{});
    case DType::float64: return function(double{});
    case DType::complex64: return function(Complex<float>{});
    case DType::complex128: return function(Complex<double>{});
    default: return cudaErrorInvalidValue;
  }
}

// Or of any type that computes. Wrapping arithmetic is the same for signed and unsigned integers.
template <class Function>
cudaError_t visit_arithmetic(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::boolean: return function(Bool{});
    case DType::int8:
    case DType::uint8: return function(std::uint8_t{});
    case DType::int16:
    case DType::uint16: return function(std::uint16_t{});
    case DType::int32:
    case DType::uint32: return function(std::uint32_t{});
    case DType::int64:
    case DType::uint64: return function(std::uint64_t{});
    default: return visit_floating(dtype, function);
  }
}

}  // namespace einfold::gpu
