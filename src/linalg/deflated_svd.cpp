// Let V be the eigenvectors of A^H A, from the largest eigenvalue down, and A V = Q R. Beside the
// diagonal, row i of R is about epsilon s_1^2 / s_i, which is mere rounding while s_i is near s_1.
// So those rows are deflated. The trailing block of R holds the small singular values, unsquared,
// and gets an SVD of its own.
#include "linalg/deflated_svd.h"

#include <algorithm>

#include "linalg/qr.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// The least s_i^2 that may be deflated, over the mean of all s^2 with themselves as weights.
constexpr double least_square_ratio = 0x1p-12;

Index deflated_count(Index order) { return order - ceil_div(order, 8); }

void signed_gram(Worker& worker, double sign, const Matrix& a, const Matrix& gram) {
  herk(worker, sign, a.h(), 0, gram);
  mirror_lower(worker, gram);
}

}  // namespace

// Eigenvalues interlace, so a leading block that is positive definite proves that many above 0.
bool suits_deflated_svd(Worker& worker, const Input& a, DType dtype) {
  const Scope scope(worker);
  const Matrix work = a.loaded(worker, dtype);
  const Index n = work.columns();
  const Matrix gram = worker.allocate(dtype, n, n);
  signed_gram(worker, 1, work, gram);
  const double squares = sizes_of(worker.session(), work, dtype).front().squares;
  const double fourth_powers = sizes_of(worker.session(), gram, dtype).front().squares;
  const double mean = squares > 0 ? fourth_powers / squares : 1;
  add(worker, -least_square_ratio * mean, {}, 1, gram.diagonal());
  const Matrix status = worker.allocate(DType::int32, 1);
  potrf(worker, gram.block(0, 0, deflated_count(n), deflated_count(n)), status);
  return worker.fetch<Index>(status, DType::int64).front() == 0;
}

void deflated_svd(Worker& worker, const Input& a, const SvdResults& results) {
  const Scope scope(worker);
  const auto& [dtype, u, s, vh, status] = results;
  const Index n = s.rows();
  const Index p = deflated_count(n);
  const Matrix work = a.loaded(worker, dtype);
  const Matrix v = worker.allocate(dtype, n, n);
  signed_gram(worker, -1, work, v);  // so that ascending eigenvalues are descending singular values
  heevd(worker, v, s, true, status);
  const Matrix& r = vh;
  qr_of_product(worker, work, v, u, r);
  const auto diagonal =
      worker.fetch<Scalar>(copy_of(worker, r.diagonal().row_range(0, p), dtype), DType::complex128);

  // R_22 = U_2 S_2 V_2^H
  const Matrix left = worker.allocate(dtype, n - p, n - p);
  const Matrix right = worker.allocate(dtype, n - p, n - p);
  const double largest = sizes_of(worker.session(), r.from(p, p), dtype).front().largest;
  const std::array factor{factor_for(largest, dtype)};
  svd_in_core(worker, {r.from(p, p), factor}, {dtype, left, s.row_range(p), right, status});
  gemm(worker, 1, u.column_range(p), left, 0, work.column_range(p));
  worker.copy(work.column_range(p), u.column_range(p));
  add(worker, 1, v.column_range(0, p).h(), 0, vh.row_range(0, p));
  gemm(worker, 1, right, v.column_range(p).h(), 0, vh.row_range(p));

  // Only values that are equal but for rounding can be out of order.
  std::vector<double> values = worker.fetch<double>(s, DType::float64);
  std::ranges::transform(diagonal, values.begin(), [](Scalar x) { return x.real(); });
  std::ranges::stable_sort(values, std::greater{});
  worker.send(values.data(), DType::float64, s);
}

}  // namespace einfold::linalg
