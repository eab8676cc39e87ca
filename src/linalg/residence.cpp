#include "linalg/residence.h"

#include "linalg/drivers.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {

Matrix Residence::allocate(DType dtype, Index rows, Index columns, Index members) const {
  return only != nullptr ? only->allocate(dtype, rows, columns, members)
                         : team.allocate(dtype, rows, columns);
}

void Residence::product(double alpha, const Matrix& a, const Matrix& b, double beta,
                        const Matrix& c) const {
  if (only == nullptr) return multiply(session(), alpha, a, b, beta, c);
  const Scope scope(session());
  const Matrix result = beta != 0 || is_ready(*only, c, a.dtype)
                            ? bring(*only, c, a.dtype)
                            : only->allocate(a.dtype, c.rows(), c.columns(), c.members());
  gemm(*only, alpha, a, b, beta, result);
  only->copy(result, c);
}

void Residence::factor_qr(const Input& a, const Matrix& q, const Matrix& r) const {
  only != nullptr ? qr_in_core(*only, a, q, r) : qr(session(), a, q, r);
}

}  // namespace einfold::linalg
