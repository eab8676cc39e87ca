// The factorizations, on batches of any size, stored anywhere. Each works in its results' type.
//
// `status` is one int32 for each member, which starts at 0 and becomes the pivot that failed,
// counted from 1, or any other number if an iteration did not converge. The other results of such a
// member mean nothing.
//
// If `a` is sharded, it is one matrix that is not empty, and all ranks factor it together. Other
// matrices, such as `status`, are then sharded too, or the same on every rank.
#pragma once

#include "linalg/cutoff.h"
#include "linalg/input.h"

namespace einfold::linalg {

// Reads the lower triangle; `l` may be `a` itself. `screen` scans `a` for non-finite entries. It is
// skipped where loading checks the entries instead, and `status` then reports a bad entry.
void cholesky(Session& session, const Matrix& a, const std::function<Input()>& screen,
              const Matrix& l, const Matrix& status);

// x = a^-1 b. With no columns in `b`, x = a^-1.
void solve(Session& session, const Matrix& a, const std::function<Input()>& screen, const Matrix& b,
           const Matrix& x, const Matrix& status);

// `q` has as many columns as `r` has rows, min(m, n) or m; or none, if only `r` is wanted.
void qr(Session& session, const Input& a, const Matrix& q, const Matrix& r);
void qr_in_core(Worker& worker, const Input& a, const Matrix& q, const Matrix& r);

// From the lower triangle: the eigenvalues numbered from `first`, in ascending order and as many as
// `w` holds, and their vectors unless `v` is empty.
void eigh(Session& session, const Input& a, Index first, const Matrix& w, const Matrix& v,
          const Matrix& status);

// `u` and `vh` are reduced, or square, or both empty.
struct SvdResults {
  DType dtype;
  Matrix u, s, vh, status;

  SvdResults of(const Chunk& chunk) const {
    return {dtype, chunk(u), chunk(s), chunk(vh), chunk(status)};
  }
};
void svd(Session& session, const Input& a, const SvdResults& results);
void svd_in_core(Worker& worker, const Input& a, const SvdResults& results);

// lstsq() and pinv() compute in the work_type() of their tolerance.
struct LstsqResults {
  Matrix x, residuals, rank, s, status;
};
void lstsq(Session& session, const Input& a, const Input& b, const Tolerance& tolerance,
           const LstsqResults& results);
void pinv(Session& session, const Input& a, const Tolerance& tolerance, const Matrix& x,
          const Matrix& status);

}  // namespace einfold::linalg
