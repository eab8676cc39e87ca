// QR from the Cholesky factor of a^H a. One pass loses orthogonality as the square of the condition
// number. If Q is still nearly orthogonal, a second pass makes it orthogonal to rounding.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "linalg/qr.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// A product needs about this many output elements to fill a GPU.
constexpr Index filling_results = Index{1} << 22;
constexpr Index least_depth = 2048;
constexpr Index gram_block = 256;

// Each member's Frobenius norm of gram - I, from the upper part.
std::vector<double> distances_from_identity(Worker& worker, const Matrix& gram) {
  const Scope scope(worker);
  const Matrix sizes = worker.allocate(DType::float64, 2, 1, gram.members());
  const Matrix excess = copy_of(worker, gram.diagonal(), gram.dtype);
  add(worker, -1, {}, 1, excess);
  fill(worker, sizes, 0);
  measure(worker, excess, sizes);
  measure(worker, gram, sizes, Part::above, std::numbers::sqrt2);
  std::vector<double> losses = worker.fetch<double>(sizes.row_range(1), DType::float64);
  for (double& loss : losses) loss = std::sqrt(loss);
  return losses;
}

}  // namespace

// On a GPU the rows of a tall matrix are summed in groups, side by side.
void form_gram(Worker& worker, const Matrix& a, const Matrix& gram) {
  const Index n = a.columns();
  const Index width = std::min(n, gram_block);
  const Index groups = std::min({a.rows() / least_depth, 4 * filling_results / (n * width),
                                 worker.available() / size_of(a.dtype) / (8 * n * width)});
  if (worker.is_cpu() || a.members() > 1 || groups < 2 || !a.is_column_major()) {
    return herk(worker, 1, a.h(), 0, gram, Part::upper);
  }
  const Scope scope(worker);
  const Index depth = round_down(a.rows() / groups, 16);
  const Matrix grouped = a.row_range(0, depth).batched(groups, depth);
  const Matrix rest = a.row_range(groups * depth);
  const Matrix partial = worker.allocate(a.dtype, n * width, groups);
  const Matrix sum = worker.allocate(a.dtype, n * width);
  const Matrix ones = worker.allocate(a.dtype, groups);
  fill(worker, ones, 1);
  for (Index j = 0; j < n; j += width) {
    const Matrix block = gram.block(0, j, j + width, width);
    gemm(worker, 1, grouped.column_range(0, block.rows()).h(), grouped.column_range(j, width), 0,
         partial.reshaped(block.rows(), block.columns(), groups));
    gemm(worker, 1, partial.reshaped(block.elements(), groups), ones, 0,
         sum.reshaped(block.elements(), 1));
    worker.copy(sum.reshaped(block.rows(), block.columns()), block);
    gemm(worker, 1, rest.column_range(0, block.rows()).h(), rest.column_range(j, width), 1, block);
  }
}

std::vector<double> loss_of_orthogonality(Worker& worker, const Matrix& q, const Matrix& gram) {
  form_gram(worker, q, gram);
  return distances_from_identity(worker, gram);
}

bool suits_cholesky_qr(const Matrix& a) {
  constexpr Index least_rows = 1024;
  return a.members() == 1 && !a.empty() && a.rows() >= std::max(4 * a.columns(), least_rows);
}

// Ranks may round differently, so all take the first rank's factors, and decide together.
bool cholesky_qr(Team& team, Worker& worker, const Matrix& work, const Matrix& r) {
  const Index n = work.columns();
  const Matrix info = worker.allocate(DType::int32, 1);
  const auto sum_gram = [&](const Matrix& gram) {
    form_gram(worker, work, gram);
    team.sum(gram);
  };
  // R^H R = G, and Q = A R^-1
  const auto divide_by_factor = [&](const Matrix& gram) {
    potrf(worker, gram.t(), info);
    const bool has_failed = worker.fetch<Index>(info, DType::int64).front() != 0;
    if (team.largest(has_failed ? 1 : 0) == 1) return false;
    team.broadcast(gram, 0);
    trsm(worker, work, {gram, Part::upper});
    return true;
  };
  sum_gram(r);
  if (!divide_by_factor(r)) return false;
  fill(worker, r, 0, Part::below);

  Matrix second = worker.allocate(r.dtype, n, n);
  if (r.is_row_major()) second = second.t();
  sum_gram(second);
  std::vector<double> losses = distances_from_identity(worker, second);
  team.broadcast(losses, 0);
  const double loss = losses.front();
  const double rounding = 8 * std::sqrt(static_cast<double>(n)) * epsilon_of(r.dtype);
  if (loss <= rounding && !worker.session().dry()) return true;
  if (std::isnan(loss) || loss > 0.5 || !divide_by_factor(second)) return false;
  trmm(worker, {second, Part::upper}, r);
  return true;
}

}  // namespace einfold::linalg
