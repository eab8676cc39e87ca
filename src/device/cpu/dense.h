// The dense routines of base/dense.h on the CPU.
#pragma once

#include <complex>
#include <tuple>

#include "base/dense.h"
#include "base/scalars.h"

namespace einfold::cpu {

Index dense_workspace(const DenseCall& call);
void run_dense(const DenseCall& call);

// run_dense() dispatches to these functions. Each handles one member of the batch.
void run_blas(const DenseCall& call, Index member);
void run_lapack(const DenseCall& call, Index member, std::byte* workspace);
Index lapack_workspace(const DenseCall& call);
void run_elementwise(const DenseCall& call, Index member, int threads);

template <class T>
using RealOf = decltype(std::abs(T{}));

template <class T>
T conjugate(T value) {
  if constexpr (is_complex<T>) {
    return std::conj(value);
  } else {
    return value;
  }
}

// Calls `function` with a value of one of BLAS's types.
template <class Function>
decltype(auto) visit_blas_type(DType dtype, const Function& function) {
  if (dtype == DType::float32) return function(float{});
  if (dtype == DType::float64) return function(double{});
  if (dtype == DType::complex64) return function(std::complex<float>{});
  return function(std::complex<double>{});
}

// Of a routine's four versions, in BLAS's order s, d, c and z, the one for T.
template <class T, class... Versions>
auto version_for(Versions... versions) {
  constexpr size_t index = (is_complex<T> ? 2 : 0) + (sizeof(RealOf<T>) == 8 ? 1 : 0);
  return std::get<index>(std::tuple(versions...));
}

// CBLAS takes real factors by value and complex ones by address.
template <class T>
auto cblas_scalar(const T& value) {
  if constexpr (is_complex<T>) {
    return &value;
  } else {
    return value;
  }
}

template <class T>
T scalar_as(const std::array<double, 2>& parts) {
  return cast_scalar<T>(std::complex(parts[0], parts[1]));
}

}  // namespace einfold::cpu
