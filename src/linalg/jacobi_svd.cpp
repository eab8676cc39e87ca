// With A = Q R, rotations turn the columns of R^H into V S, and a QR of A V = U S gives U. If A's
// columns are sorted by norm first, R's rows are graded as the singular values are. A graded matrix
// then takes no more sweeps than a random one, and otherwise three times as many.
#include "linalg/jacobi_svd.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "linalg/no_solver.h"
#include "linalg/qr.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// On an H200 this order takes 0.8 to 1.35 times as long as the polar method where that succeeds,
// and 0.4 times where it fails. Past it, a round's tasks no longer run at once.
constexpr Index most_jacobi_order = 1024;

// Vectors have an entry for each column of each member.
std::vector<double> column_norms(Worker& worker, const Matrix& dense) {
  const Matrix columns = dense.reshaped(dense.rows(), 1, dense.columns() * dense.members());
  std::vector<double> norms;
  for (const Sizes& sizes : sizes_of(worker.session(), columns, dense.dtype))
    norms.push_back(std::sqrt(sizes.squares));
  return norms;
}

// Puts the keys in descending order, and the columns with them. Returns the keys that undo this.
std::vector<double> sort_columns(Worker& worker, const Matrix& a, std::vector<double>& keys) {
  const Scope scope(worker);
  const Index n = a.columns();
  std::vector<double> undoing;
  std::vector<Index> pivots;
  std::vector<Index> order(n);
  for (Index member = 0; member < a.members(); ++member) {
    const std::span own = std::span(keys).subspan(member * n, n);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](Index j) { return own[j]; });
    std::ranges::stable_sort(own, std::greater{});
    for (Index j = 0; j < n; ++j) {
      Index place = order[j];
      while (place < j) place = pivots[(member * n) + place] - 1;  // where earlier swaps moved it
      pivots.push_back(place + 1);
      undoing.push_back(-static_cast<double>(order[j]));
    }
  }
  const Matrix held = worker.allocate(DType::int64, n, 1, a.members());
  worker.send(pivots.data(), DType::int64, held);
  swap_rows(worker, a.t(), held);
  return undoing;
}

}  // namespace

bool jacobi_svd_wins(const Worker& worker, const Input& a, DType dtype) {
  const Index n = a.matrix.columns();
  return has_gpu_solver(worker) && !a.keeps_noise && n <= most_jacobi_order &&
         worker.workspace_bytes(Dense::block_jacobi, dtype, n, n) > 0;
}

void jacobi_svd(Worker& worker, const Input& a, const SvdResults& results) {
  const Scope scope(worker);
  worker.session().note("block Jacobi SVD");
  const auto& [dtype, u, s, vh, status] = results;
  const Index n = s.rows();
  const Matrix work = a.loaded(worker, dtype);
  const Matrix r = u.empty() ? worker.allocate(dtype, n, n, s.members()) : vh;
  const Matrix v = worker.allocate(dtype, n, n, s.members());

  std::vector<double> norms = column_norms(worker, work);
  std::vector<double> undoing = sort_columns(worker, work, norms);
  householder_qr(worker, work, n, 0, r);
  sort_columns(worker, r, undoing);
  add(worker, 1, r.h(), 0, v);
  std::vector<double> scales;
  for (Index member = 0; member < s.members(); ++member) {
    const double largest = norms[member * n];
    scales.insert(scales.end(), n,
                  largest > 0 ? std::ldexp(most_jacobi_norm, -std::ilogb(largest) - 1) : 1);
  }
  weigh_rows(worker, v, scales);
  worker.run({Dense::block_jacobi}, {written(v), written(status)}, 70 * elimination_flops(v));

  norms = column_norms(worker, v);
  sort_columns(worker, v, norms);
  std::vector<double> values(norms.size());
  std::ranges::transform(norms, scales, values.begin(), std::divides{});
  worker.send(values.data(), DType::float64, s);
  if (u.empty()) return;

  // Columns that were too small to rotate are dropped, and a QR puts others in their place.
  const double least = 2 * least_jacobi_norm(epsilon_of(dtype));
  std::ranges::transform(norms, scales.begin(), [&](double x) { return x > least ? 1 / x : 0; });
  weigh_rows(worker, v.t(), scales);
  worker.session().with_fallback([&] { return std::ranges::min(scales) > 0; },
                                 [&] { householder_qr(worker, v, n, n, r); });
  a.load(worker, work);
  qr_of_product(worker, work, v, u, r);
  add(worker, 1, v.h(), 0, vh);
}

}  // namespace einfold::linalg
