// The products and triangular solves of base/dense.h, by CBLAS.
#include <cblas.h>

#include "device/cpu/blas_library.h"
#include "device/cpu/dense.h"

namespace einfold::cpu {
namespace {

CBLAS_TRANSPOSE operation_of(const BlasForm& form) {
  if (form.operation == BlasForm::plain) return CblasNoTrans;
  return form.operation == BlasForm::transpose ? CblasTrans : CblasConjTrans;
}

CBLAS_UPLO triangle_of(Part part) { return part == Part::lower ? CblasLower : CblasUpper; }

template <class T>
void run_typed(const DenseCall& call, Index member) {
  const DenseOperand& result = call.operands[0];
  T* c = result.member<T>(member);
  const T* a = call.operands[1].member<T>(member);
  const T* b = call.operands[2].member<T>(member);
  const Index ldc = blas_form(result).leading;
  const BlasForm a_form = blas_form(call.operands[1]);
  const BlasForm b_form = blas_form(call.operands[2]);
  const Index m = result.rows;
  const Index n = result.columns;
  const Index k = call.operands[1].columns;
  const T alpha = scalar_as<T>(call.alpha);
  const T beta = scalar_as<T>(call.beta);
  const CBLAS_SIDE side = call.right ? CblasRight : CblasLeft;
  const auto triangular = [&](auto routine) {
    const Part stored = a_form.operation == BlasForm::plain ? call.part : transposed(call.part);
    routine(CblasColMajor, side, triangle_of(stored), operation_of(a_form),
            call.unit_diagonal ? CblasUnit : CblasNonUnit, m, n, cblas_scalar(alpha), a,
            a_form.leading, c, ldc);
  };
  switch (call.routine) {
    case Dense::gemm:
      return EINFOLD_CBLAS(gemm)(CblasColMajor, operation_of(a_form), operation_of(b_form), m, n, k,
                                 cblas_scalar(alpha), a, a_form.leading, b, b_form.leading,
                                 cblas_scalar(beta), c, ldc);
    case Dense::herk:
      return EINFOLD_CBLAS_AS(syrk, herk)(CblasColMajor, triangle_of(call.part),
                                          operation_of(a_form), n, k, std::real(alpha), a,
                                          a_form.leading, std::real(beta), c, ldc);
    case Dense::trsm: return triangular(EINFOLD_CBLAS(trsm));
    default: return triangular(EINFOLD_CBLAS(trmm));
  }
}

}  // namespace

void run_blas(const DenseCall& call, Index member) {
  visit_blas_type(call.dtype(), [&]<class T>(T) { run_typed<T>(call, member); });
}

}  // namespace einfold::cpu
