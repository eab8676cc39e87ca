// QR of a tall matrix whose rows the ranks share. Only matrices of its width travel.
#include <algorithm>
#include <utility>

#include "linalg/drivers.h"
#include "linalg/qr.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Q is multiplied in pieces of this size, which a CPU copies out while they are in its cache.
constexpr Index mixed_piece_bytes = 8 * MiB;

// Factors R, which the first rank has, as z B. Returns z, or an empty matrix if B is R.
using AfterCholesky = std::function<Matrix(const Input& r)>;

Index mixed_piece_rows(const Team& team, const Matrix& a, DType dtype) {
  const Index bytes = std::min(mixed_piece_bytes, team.terms().room / 8);
  return std::clamp<Index>(bytes / size_of(dtype) / a.columns(), 1, a.rows());
}

// A worker needs its rows, two pieces of the product, and a few squares.
bool fits_cholesky_qr(const Team& team, const Matrix& a, DType dtype) {
  const Index rows =
      ceil_div(a.rows(), team.size()) + (2 * mixed_piece_rows(team, a, dtype)) + (4 * a.columns());
  return rows <= (team.terms().room - (12 * Stack::alignment)) / size_of(dtype) / a.columns();
}

// target = work z, where `target` may be `work` itself.
void mix(Worker& worker, const Matrix& work, const Matrix& z, const Matrix& target, Index height) {
  const Matrix held = bring(worker, z, z.dtype);
  height = std::min(height, work.rows());
  Slots slots(worker, z.dtype, height * z.columns(), worker.is_cpu() ? 1 : 2,
              target.is_row_major());
  for (Index i = 0; i < work.rows(); i += height) {
    const Matrix rows = work.row_range(i, height);
    const Matrix product = slots.next(rows.rows(), rows.columns());
    gemm(worker, 1, rows, held, 0, product);
    worker.copy(product, target.row_range(i, height));
  }
}

// A CPU works in its rows of `q` itself, in either order. Returns false if the method is rejected.
bool cholesky_qr_over_ranks(const Input& a, DType dtype, const Matrix& q, const Matrix& sized,
                            const AfterCholesky& after) {
  Team& team = *a.matrix.shards->team;
  Session& session = team.session();
  Worker& worker = session.worker();
  const Index n = a.matrix.columns();
  const Matrix dealt_q = team.by_rows(q.empty() ? a.matrix.column_range(0, 0) : q, dtype, false);
  const Matrix target = own(dealt_q);
  const bool in_place = !q.empty() && (is_ready(worker, target, dtype) ||
                                       (worker.is_cpu() && is_ready(worker, target.t(), dtype)));
  const Matrix work = in_place ? target : worker.allocate(dtype, target.rows(), n);
  {
    const Scope copy(session);
    a.with(own(team.by_rows(a.matrix, a.matrix.dtype))).load(worker, work);
  }
  Matrix triangle = worker.allocate(dtype, n, n);
  if (work.is_row_major()) triangle = triangle.t();
  const bool passed = cholesky_qr(team, worker, work, triangle);
  session.note(passed ? "Cholesky QR over ranks" : "Cholesky QR over ranks, rejected");
  if (!passed) return false;

  const Matrix r = team.deal_rows(dtype, n, n, 1);
  if (team.rank() == 0) worker.copy(triangle, own(r));
  Input scaled = a;
  scaled.stays_scaled = true;
  const Matrix z = after(scaled.with_result(r));
  if (!a.stays_scaled) scale_home(session, sized, 1 / a.factor());
  if (q.empty()) return true;
  z.empty() ? worker.copy(work, target)
            : mix(worker, work, z, target, mixed_piece_rows(team, a.matrix, dtype));
  team.move(dealt_q, q);
  return true;
}

// Half as many ranks factor the stack, so the triangles merge up a tree.
void tsqr_over_ranks(Input a, DType dtype, const Matrix& q, const Matrix& sized,
                     const AtRoot& at_root) {
  Team& team = *a.matrix.shards->team;
  Session& session = team.session();
  const Index m = a.matrix.rows();
  const Index n = a.matrix.columns();
  const auto ways = static_cast<int>(std::min<Index>(team.size(), m / (2 * n)));
  if (ways < 2) return at_root(a, q);
  session.note("TSQR over ranks");
  const Scope scope(session);
  const bool restores = !std::exchange(a.stays_scaled, true);
  const Matrix own_q = own(team.deal_rows(dtype, m, q.columns(), ways));
  const Matrix stack = team.deal_rows(dtype, ways * n, n, ways);
  {
    const Scope copy(session);
    const Matrix rows = team.by_rows(a.matrix, dtype, true, ways);
    if (team.rank() < ways) qr(session, a.with(own(rows)), own_q, own(stack));
  }
  const Matrix mixing = team.deal_rows(dtype, ways * n, q.columns(), ways);
  tsqr_over_ranks(a.with_result(stack), dtype, mixing, sized, at_root);
  if (restores) scale_home(session, sized, 1 / a.factor());
  const Matrix product = team.by_rows(q, dtype, false, ways);
  multiply(session, 1, own_q, own(mixing), 0, own(product));
  team.move(product, q);
}

void by_either_method(const Input& a, DType dtype, const Matrix& q, const Matrix& sized,
                      const AfterCholesky& after, const AtRoot& at_root) {
  Team& team = *a.matrix.shards->team;
  const auto tsqr = [&] { tsqr_over_ranks(a, dtype, q, sized, at_root); };
  if (!suits_cholesky_qr(a.matrix) || !fits_cholesky_qr(team, a.matrix, dtype)) return tsqr();
  team.with_fallback([&] { return cholesky_qr_over_ranks(a, dtype, q, sized, after); }, tsqr);
}

}  // namespace

bool suits_tsqr_over_ranks(const Matrix& a, const Matrix& q) {
  return a.is_sharded() && a.rows() >= 2 * a.columns() * a.shards->team->size() &&
         q.columns() <= a.columns();
}

void tall_qr_over_ranks(const Input& a, const Matrix& q, const Matrix& r) {
  Team& team = *a.matrix.shards->team;
  const auto keep = [&](const Input& triangle) {
    team.move(triangle.matrix, r);
    return Matrix{};
  };
  const auto at_root = [&](const Input& stack, const Matrix& z) {
    on_first_rank(stack, std::array{z, r}, [&](const Input& local, std::span<const Matrix> found) {
      qr(team.session(), local, found[0], found[1]);
    });
  };
  by_either_method(a, r.dtype, q, r, keep, at_root);
}

void reduce_over_ranks(const Input& a, DType dtype, const Matrix& q, const Matrix& sized,
                       const AtRoot& at_root) {
  Team& team = *a.matrix.shards->team;
  const auto factor = [&](const Input& triangle) {
    const Matrix dealt = team.deal_rows(dtype, a.matrix.columns(), q.columns(), team.size());
    at_root(triangle, dealt);
    const Matrix z = team.session().allocate_home(dtype, dealt.rows(), dealt.columns());
    team.move(dealt, z);
    return z;
  };
  by_either_method(a, dtype, q, sized, factor, at_root);
}

void on_first_rank(const Input& a, std::span<const Matrix> results,
                   const std::function<void(const Input&, std::span<const Matrix>)>& driver) {
  Team& team = *a.matrix.shards->team;
  const Scope scope(team.session());
  const auto on_first = [&](const Matrix& like) {
    return team.deal_rows(like.dtype, like.rows(), like.columns(), 1);
  };
  const Matrix operand = on_first(a.matrix);
  team.move(a.matrix, operand);
  std::vector<Matrix> found;
  std::vector<Matrix> local;
  for (const Matrix& result : results) local.push_back(own(found.emplace_back(on_first(result))));
  if (team.rank() == 0) driver(a.with(own(operand)), local);
  for (size_t i = 0; i < found.size(); ++i) team.move(found[i], results[i]);
}

}  // namespace einfold::linalg
