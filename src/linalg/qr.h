// The algorithms that qr() chooses among.
#pragma once

#include "linalg/input.h"

namespace einfold::linalg {

// `work` starts with the matrix in its first `columns` columns, and ends with Q in its first
// `q_columns`. R goes to `r`. The worker holds both `work` and `r`.
void householder_qr(Worker& worker, const Matrix& work, Index columns, Index q_columns,
                    const Matrix& r);

// Turns `work` into Q. If the matrix is too ill-conditioned, returns false with `work` destroyed.
// `work` has this rank's rows of the team's matrix. If it is row-major, `r` must be too.
bool cholesky_qr(Team& team, Worker& worker, const Matrix& work, const Matrix& r);

// Cholesky QR wins on a tall matrix, where Householder QR is mostly memory-bound panel work.
bool suits_cholesky_qr(const Matrix& a);

// q r = a b, with a diagonal that is not negative. The worker holds all four. It is fastest where
// the product's columns are nearly orthogonal, however different their norms.
void qr_of_product(Worker& worker, const Matrix& a, const Matrix& b, const Matrix& q,
                   const Matrix& r);

// For one matrix that no worker can hold. TSQR gives the reduced form of a matrix that is narrow
// enough, and otherwise does nothing and returns false.
bool tall_skinny_qr(Session& session, const Input& a, const Matrix& q, const Matrix& r);
void streamed_qr(Session& session, const Input& a, const Matrix& q, const Matrix& r);

// streamed_qr() for a sharded `a`, which sends less than it and a product would. It calls mixing()
// once R is there, and multiplies Q's leading columns by that matrix.
void mixed_qr_over_ranks(const Input& a, const Matrix& q, const Matrix& r,
                         const std::function<Matrix()>& mixing);

// Whether `a` is sharded, each rank can have rows that are twice as tall as wide, and Q is reduced.
bool suits_tsqr_over_ranks(const Matrix& a, const Matrix& q);

// For such a matrix: Cholesky QR if the ranks' rows fit their workers, and otherwise TSQR.
void tall_qr_over_ranks(const Input& a, const Matrix& q, const Matrix& r);

// The same, but `a` is only reduced to a stack of up to three triangles, which `at_root` is to
// factor as z times any matrix B. Then a = q B. The stack stays scaled, since it might overflow,
// and so the factor is undone at the end in `sized`, the part of B that has its size.
using AtRoot = std::function<void(const Input& stack, const Matrix& z)>;
void reduce_over_ranks(const Input& a, DType dtype, const Matrix& q, const Matrix& sized,
                       const AtRoot& at_root);

// Collective. Gathers the sharded `a` on rank 0, which runs the driver alone, and sends the
// results.
void on_first_rank(const Input& a, std::span<const Matrix> results,
                   const std::function<void(const Input&, std::span<const Matrix>)>& driver);

// The upper part of a^H a.
void form_gram(Worker& worker, const Matrix& a, const Matrix& gram);

// Each member's Frobenius norm of q^H q - I. The upper part of `gram` is left holding q^H q.
std::vector<double> loss_of_orthogonality(Worker& worker, const Matrix& q, const Matrix& gram);

}  // namespace einfold::linalg
