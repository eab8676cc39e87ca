// The factorizations, on batches of any size, stored anywhere. Each works in its results' type.
//
// `status` is one int32 for each member, which starts at 0 and becomes the pivot that failed,
// counted from 1, or any other number if an iteration did not converge. The other results of such a
// member mean nothing.
//
// If `a` is sharded, it is one matrix that is not empty, and all ranks factor it together. Other
// matrices, such as `status`, are then sharded too, or the same on every rank.
#pragma once

#include "linalg/admission.h"
#include "linalg/cutoff.h"
#include "linalg/routines.h"

namespace einfold::linalg {

// These three screen their operands only if loading does not check the entries instead. `status`
// then reports a bad entry. cholesky() reads the lower triangle, and `l` may be `a` itself.
void cholesky(Session& session, const Operands& operands, const Matrix& l, const Matrix& status);

// x = a^-1 b. With no columns in `b`, x = a^-1.
void solve(Session& session, const Operands& operands, const Matrix& x, const Matrix& status);

// x = a^-1 b, from the lower triangle of a positive-definite `a`.
void solve_positive(Session& session, const Operands& operands, const Matrix& x,
                    const Matrix& status);

// x = a^-1 b, where `a` is this part of its matrix, as in a Triangle.
void solve_triangular(Session& session, const Input& a, Part part, const Matrix& b, const Matrix& x,
                      const Matrix& status);

// `value` gets the determinant. If `logarithm` is not empty, the two get its sign and log |det|.
void determinant(Session& session, const Input& a, const Matrix& value, const Matrix& logarithm);

// `q` has as many columns as `r` has rows, min(m, n) or m; or none, if only `r` is wanted.
void qr(Session& session, const Input& a, const Matrix& q, const Matrix& r);
void qr_in_core(Worker& worker, const Input& a, const Matrix& q, const Matrix& r);

// From the lower triangle: the eigenvalues numbered from `first`, in ascending order and as many as
// `w` holds, and their vectors unless `v` is empty.
void eigh(Session& session, const Input& a, Index first, const Matrix& w, const Matrix& v,
          const Matrix& status);

// The same within one worker's memory, or else it throws Shortage.
void eigh_on(Worker& worker, const Input& a, Index first, const Matrix& w, const Matrix& v,
             const Matrix& status);

// The same for a v = b v diag(w), with v^H b v = I. A status above 0 is a pivot of `b`.
void generalized_eigh(Session& session, const Input& a, const Input& b, Index first,
                      const Matrix& w, const Matrix& v, const Matrix& status);

// Gives f of all the eigenvalues of one member.
using Spectral = std::function<std::vector<Scalar>(Index member, std::span<const double> w)>;

// x = f(a) b, from the lower triangle, and w gets the eigenvalues. A real `a` stays real.
void eigh_apply(Session& session, const Input& a, const Input& b, const Spectral& f,
                const Matrix& x, const Matrix& w, const Matrix& status);

// `u` and `vh` are reduced, or square, or a range of the reduced ones, or both empty.
struct SvdResults {
  DType dtype;
  Matrix u, s, vh, status;

  SvdResults of(const Chunk& chunk) const {
    return {dtype, chunk(u), chunk(s), chunk(vh), chunk(status)};
  }
};

// The results get the singular values and the vectors from number `first` on, as many as each
// holds.
struct SvdRange {
  Index first = 0;

  // For one matrix. A method may call it with all the singular values, and make only as many of the
  // vectors as it returns. The other ones are then left with anything.
  std::function<Index(std::span<const double>)> needed{};
};
void svd(Session& session, const Input& a, const SvdResults& results, const SvdRange& range = {});
void svd_in_core(Worker& worker, const Input& a, const SvdResults& results,
                 const SvdRange& range = {});

// lstsq() and pinv() compute in the work_type() of their tolerance.
struct LstsqResults {
  Matrix x, residuals, rank, s, status;
};
void lstsq(Session& session, const Input& a, const Input& b, const Tolerance& tolerance,
           const LstsqResults& results);
void pinv(Session& session, const Input& a, const Tolerance& tolerance, const Matrix& x,
          const Matrix& status);

}  // namespace einfold::linalg
