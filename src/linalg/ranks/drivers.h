// The factorizations of one matrix that is not empty, by all ranks together.
//
// Operands and results may be distributed in any way. Each driver makes its own working copies, in
// its results' type. Returned values are the same on every rank. Numerical failures throw Failure.
#pragma once

#include <memory>

#include "linalg/cutoff.h"
#include "linalg/ranks/screen.h"

namespace einfold::linalg::spmd {

// From the lower triangle. `l` may be `a` itself.
void cholesky(Team& team, const Sharded& a, const Sharded& l);

// x = a^-1 b. With no columns in `b`, x = a^-1.
void solve(Team& team, const Sharded& a, const Sharded& b, const Sharded& x);

// `q` has as many columns as `r` has rows; or none, if only `r` is wanted.
void qr(Team& team, const Sharded& a, const Sharded& q, const Sharded& r);

// The Q of a square matrix, with column signs chosen so that R's diagonal has the sign of `sign`.
void orthonormalize(Team& team, const Sharded& a, double sign, const Sharded& q);

// A QR factorization, whose memory lasts until the innermost Scope ends.
class FactoredQr {
 public:
  FactoredQr() = default;
  FactoredQr(const FactoredQr&) = delete;
  FactoredQr& operator=(const FactoredQr&) = delete;
  virtual ~FactoredQr() = default;

  // q = Q [top 0; 0 I], for a square `top` of R's order, or an empty `top`.
  virtual void form(const Sharded& top, const Sharded& q) = 0;

  Sharded r;          // with min(m, n) rows
  double scaled = 1;  // the factorization is of the matrix times this
};
std::unique_ptr<FactoredQr> factor_qr(Team& team, const Sharded& a, DType dtype, Index q_columns);
std::unique_ptr<FactoredQr> factor_tsqr(Team& team, const Sharded& a, DType dtype, bool keeps_q);

// Whether each rank can have a block of rows that is twice as tall as wide.
inline bool is_tall(const Team& team, const Sharded& a) {
  return a.rows >= 2 * a.columns * team.size();
}

// `load` fills the blocks of the lower triangle. Returns all eigenvalues, ascending. `v` may be
// empty, and otherwise gets the vectors from number `first` on.
std::vector<double> eigh(Team& team, Index order, DType dtype,
                         const std::function<void(const Sharded&)>& load, Index first,
                         const Sharded& v);

// Returns the singular values. `u` and `vh` are reduced, or square, or both empty.
std::vector<double> svd(Team& team, const Sharded& a, DType dtype, const Sharded& u,
                        const Sharded& vh);

// c = alpha a b + beta c
void multiply(Team& team, double alpha, const Sharded& a, const Sharded& b, double beta,
              const Sharded& c);

// lstsq() and pinv() compute in the work_type() of their tolerance.
struct Fit {
  std::vector<double> residuals;
  Index rank;
  std::vector<double> singular_values;
};
Fit lstsq(Team& team, const Sharded& a, const Sharded& b, const Tolerance& tolerance,
          const Sharded& x);
void pinv(Team& team, const Sharded& a, const Tolerance& tolerance, const Sharded& x);

}  // namespace einfold::linalg::spmd
