// The small factorizations by their names in base/dense.h.
#pragma once

#include "device/gpu/small/elimination.h"
#include "device/gpu/small/jacobi.h"

namespace einfold::gpu::small {

template <Dense Routine, class T, class Team>
EINFOLD_ON_CHIP void factor(const Member<T, Team>& member) {
  if constexpr (Routine == Dense::small_cholesky) cholesky(member);
  if constexpr (Routine == Dense::small_solve) solve(member);
  if constexpr (Routine == Dense::small_qr) qr(member);
  if constexpr (Routine == Dense::small_eigh) eigh(member);
  if constexpr (Routine == Dense::small_svd) svd(member);
}

// Calls function.operator()<element type>().
template <class Function>
void visit_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::float32: return function.template operator()<float>();
    case DType::float64: return function.template operator()<double>();
    case DType::complex64: return function.template operator()<Pair<float>>();
    default: return function.template operator()<Pair<double>>();
  }
}

// Calls function.operator()<routine, element type>().
template <class Function>
void visit(const DenseCall& call, const Function& function) {
  visit_type(call.dtype(), [&]<class T>() {
    switch (call.routine) {
      case Dense::small_cholesky: return function.template operator()<Dense::small_cholesky, T>();
      case Dense::small_solve: return function.template operator()<Dense::small_solve, T>();
      case Dense::small_qr: return function.template operator()<Dense::small_qr, T>();
      case Dense::small_eigh: return function.template operator()<Dense::small_eigh, T>();
      default: return function.template operator()<Dense::small_svd, T>();
    }
  });
}

}  // namespace einfold::gpu::small
