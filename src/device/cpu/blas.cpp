#include "device/cpu/blas.h"

#include <cblas.h>

#include <complex>

#include "device/cpu/dense.h"

namespace einfold::cpu {
namespace {

static_assert(sizeof(blasint) == sizeof(Index));

CBLAS_TRANSPOSE flag(bool transpose) { return transpose ? CblasTrans : CblasNoTrans; }

// y(rows) = op(matrix) x(depth)
template <class T>
void gemv(bool transpose, Index rows, Index depth, const T* matrix, Index leading, const T* x,
          Index x_stride, const T& beta, T* y, Index y_stride) {
  const T one{1};
  EINFOLD_CBLAS(gemv)(CblasColMajor, flag(transpose), transpose ? depth : rows,
                      transpose ? rows : depth, cblas_scalar(one), matrix, leading, x, x_stride,
                      cblas_scalar(beta), y, y_stride);
}

}  // namespace

std::string describe_blas() { return EINFOLD_BLAS(scipy_openblas_get_config64_)(); }

template <class T>
void gemm(const GemmForm& form, Index m, Index n, const T* a, const T* b, T* c, bool accumulate) {
  const T one{1};
  const T beta = accumulate ? one : T{};
  if (n == 1) {
    gemv(form.transpose_a, m, form.k, a, form.lda, b, form.transpose_b ? form.ldb : 1, beta, c, 1);
  } else if (m == 1) {
    gemv(!form.transpose_b, n, form.k, b, form.ldb, a, form.transpose_a ? 1 : form.lda, beta, c,
         form.ldc);
  } else {
    EINFOLD_CBLAS(gemm)(CblasColMajor, flag(form.transpose_a), flag(form.transpose_b), m, n, form.k,
                        cblas_scalar(one), a, form.lda, b, form.ldb, cblas_scalar(beta), c,
                        form.ldc);
  }
}

using Complex64 = std::complex<float>;
using Complex128 = std::complex<double>;
template void gemm(const GemmForm&, Index, Index, const float*, const float*, float*, bool);
template void gemm(const GemmForm&, Index, Index, const double*, const double*, double*, bool);
template void gemm(const GemmForm&, Index, Index, const Complex64*, const Complex64*, Complex64*,
                   bool);
template void gemm(const GemmForm&, Index, Index, const Complex128*, const Complex128*, Complex128*,
                   bool);

}  // namespace einfold::cpu
