// Element types in device code, and einsum's arithmetic on them.
#pragma once

#include <cstdint>
#include <type_traits>

#include "device/gpu/short_floats.h"
#include "gpu/kernels.h"

namespace einfold::gpu {

template <class Real>
struct alignas(2 * sizeof(Real)) Complex {
  Real re, im;
};

struct Bool {
  std::uint8_t byte;
};

// float16 or bfloat16. One kernel serves both, since they differ only in how they are converted.
struct Short {
  std::uint16_t bits;
};

template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, Short>, float, T>;

__device__ inline std::uint16_t bfloat16_bits(float value) {
#if __CUDA_ARCH__ >= 800
  std::uint16_t nearest;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(nearest) : "f"(value));
  return nearest;
#else
  const unsigned bits = __float_as_uint(value);
  const unsigned rounded = value != value ? bits | 0x400000U : bits + 0x7FFFU + (bits >> 16 & 1U);
  return static_cast<std::uint16_t>(rounded >> 16);
#endif
}

template <class T>
__device__ __forceinline__ SumOf<T> widened(T value, [[maybe_unused]] bool is_bfloat) {
  if constexpr (std::is_same_v<T, Short>) {
    return is_bfloat ? __uint_as_float(unsigned{value.bits} << 16)
                     : __half2float(__ushort_as_half(value.bits));
  } else {
    return value;
  }
}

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

template <class T, class Out = T>
struct Tensors {
  using Sum = SumOf<T>;

  const T* a;
  const T* b;
  Out* c;
  const int* flag;
  bool accumulate;
  bool is_bfloat;  // the format of those that are Short

  explicit Tensors(const einfold_kernel_args& args, DType short_type = {})
      : a(static_cast<const T*>(args.a)),
        b(static_cast<const T*>(args.b)),
        c(static_cast<Out*>(args.c)),
        flag(static_cast<const int*>(args.workspace)),
        accumulate(args.accumulate != 0),
        is_bfloat(short_type == DType::bfloat16) {}

  __device__ __forceinline__ Sum get(const T* where) const { return widened(*where, is_bfloat); }

  // What an element of c becomes. A short float is never added to, which would round it twice.
  __device__ __forceinline__ Out updated(const Out& old, Sum sum, bool adds) const {
    if constexpr (std::is_same_v<Out, Short>) {
      return {is_bfloat ? bfloat16_bits(sum) : __half_as_ushort(__float2half_rn(sum))};
    } else {
      return adds ? add(old, sum) : sum;
    }
  }

  __device__ __forceinline__ void put(Out* where, Sum sum) const {
    *where = updated(*where, sum, accumulate);
  }
};

// Calls `function` with the Tensors of a kernel that reads short floats, and writes them or
// float32.
template <class Function>
cudaError_t visit_short(DType from, DType to, const einfold_kernel_args& args,
                        const Function& function) {
  return from == to ? function(Tensors<Short>(args, from))
                    : function(Tensors<Short, float>(args, from));
}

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
