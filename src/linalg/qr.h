// The routes of qr().
#pragma once

#include "linalg/input.h"

namespace einfold::linalg {

// On a matrix that the worker holds, with at least as many columns as `a` and as Q. It starts with
// `a` in its first `columns` columns, and ends with Q in its first `q_columns`. R goes to `r`,
// which the worker holds too.
void householder_qr(Worker& worker, const Matrix& work, Index columns, Index q_columns,
                    const Matrix& r);

// Turns `work` into Q, unless it is too ill-conditioned: it then returns false, and is spoilt.
bool cholesky_qr(Worker& worker, const Matrix& work, const Matrix& r);

// For one matrix that no worker can hold. TSQR gives the reduced form of a matrix that is narrow
// enough, and otherwise does nothing and returns false.
bool tall_skinny_qr(Session& session, const Input& a, const Matrix& q, const Matrix& r);
void streamed_qr(Session& session, const Input& a, const Matrix& q, const Matrix& r);

// ||q^H q - I|| in the Frobenius norm, for each member. It leaves q^H q in the upper part of
// `gram`.
std::vector<double> loss_of_orthogonality(Worker& worker, const Matrix& q, const Matrix& gram);

}  // namespace einfold::linalg
