// The algorithms that qr() chooses among.
#pragma once

#include "linalg/input.h"

namespace einfold::linalg {

// `work` starts with the matrix in its first `columns` columns, and ends with Q in its first
// `q_columns`. R goes to `r`. The worker holds both `work` and `r`.
void householder_qr(Worker& worker, const Matrix& work, Index columns, Index q_columns,
                    const Matrix& r);

// Turns `work` into Q. If the matrix is too ill-conditioned, returns false with `work` destroyed.
bool cholesky_qr(Worker& worker, const Matrix& work, const Matrix& r);

// For one matrix that no worker can hold. TSQR gives the reduced form of a matrix that is narrow
// enough, and otherwise does nothing and returns false.
bool tall_skinny_qr(Session& session, const Input& a, const Matrix& q, const Matrix& r);
void streamed_qr(Session& session, const Input& a, const Matrix& q, const Matrix& r);

// Each member's Frobenius norm of q^H q - I. The upper part of `gram` is left holding q^H q.
std::vector<double> loss_of_orthogonality(Worker& worker, const Matrix& q, const Matrix& gram);

}  // namespace einfold::linalg
