// BLAS, LAPACK and their helpers on matrices that one worker holds, member by member.
//
// Transposes are views: gemm(worker, 1, a.h(), b, 0, c). Operands may be column-major or row-major,
// but mixing the two orders in a complex call may need a conjugate that BLAS lacks.
#pragma once

#include <complex>

#include "linalg/session.h"

namespace einfold::linalg {

using Scalar = std::complex<double>;

// c = alpha a b + beta c
void gemm(Worker& worker, Scalar alpha, const Matrix& a, const Matrix& b, Scalar beta,
          const Matrix& c);

// c = alpha a a^H + beta c, in `part` of c.
void herk(Worker& worker, double alpha, const Matrix& a, double beta, const Matrix& c,
          Part part = Part::lower);

// A part of a square matrix. `below` and `above` have ones on the diagonal.
struct Triangle {
  Matrix matrix;
  Part part;

  Triangle t() const { return {matrix.t(), transposed(part)}; }
  Triangle h() const { return {matrix.h(), transposed(part)}; }
};

void trsm(Worker& worker, const Triangle& t, const Matrix& b);  // b = t^-1 b
void trsm(Worker& worker, const Matrix& b, const Triangle& t);  // b = b t^-1
void trmm(Worker& worker, const Triangle& t, const Matrix& b);  // b = t b

// Elementwise operations, in `part` of c, with any strides. `a` and `factors` may be real.
void fill(Worker& worker, const Matrix& c, Scalar value, Part part = Part::full);
void scale(Worker& worker, const Matrix& c, Scalar factor);
void add(Worker& worker, Scalar alpha, const Matrix& a, Scalar beta, const Matrix& c,
         Part part = Part::full);                                         // c = alpha a + beta c
void scale_rows(Worker& worker, const Matrix& c, const Matrix& factors);  // one factor per row
void set_identity(Worker& worker, const Matrix& c);
void mirror_lower(Worker& worker, const Matrix& c);  // makes c Hermitian, with a real diagonal

// Accumulates into `sizes`, two float64s per member that start at 0: the largest magnitude of a
// real or imaginary part (infinity if any is not finite), and the sum of squares.
void measure(Worker& worker, const Matrix& a, const Matrix& sizes, Part part = Part::full,
             double factor = 1);

// As Worker::send(), to a real or a complex matrix.
void send_scalars(Worker& worker, std::span<const Scalar> values, const Matrix& to);

void swap_rows(Worker& worker, const Matrix& a, const Matrix& pivots);

// The flops of a factorization that eliminates each of min(m, n) columns from the rest.
double elimination_flops(const Matrix& a);

// Above this many elements, cuSOLVER 12.0's getrf can pivot wrongly and still report success.
inline constexpr Index most_getrf_elements = (Index{1} << 31) - 1;

// As in base/dense.h. `status` is one int32 for each member. Only potrf takes a row-major matrix.
void potrf(Worker& worker, const Matrix& a, const Matrix& status);  // lower
void getrf(Worker& worker, const Matrix& a, const Matrix& pivots, const Matrix& status);
void getrs(Worker& worker, const Matrix& lu, const Matrix& pivots, const Matrix& b);
void geqrf(Worker& worker, const Matrix& a, const Matrix& tau);
void heevd(Worker& worker, const Matrix& a, const Matrix& w, bool vectors, const Matrix& status);

// `driver` is svd_fast or svd_safe. With an empty `u`, values only.
void gesvd(Worker& worker, Dense driver, const Matrix& a, const Matrix& s, const Matrix& u,
           const Matrix& vh, const Matrix& status);

// The call that undoes a chase. Where float64 is slow, single precision stays single, and
// integers[1] says so.
DenseCall unchase_call(Worker& worker, DType dtype, Index half_width);

// Turns what geqrf left in `v` into whole reflectors, erasing R, and makes the upper triangle `t`
// with H_1 ... H_k = I - v t v^H. The rest of `t` is zero.
void larft(Worker& worker, const Matrix& v, const Matrix& tau, const Matrix& t);

// c = (I - v t v^H) c. Pass t.h() for the inverse.
void larfb(Worker& worker, const Matrix& v, const Matrix& t, const Matrix& c);

}  // namespace einfold::linalg
