// QR of a tall matrix. For each block of rows, A_i = Q_i R_i. Then [R_1; R_2; ...] is
// [Z_1; Z_2; ...] R, and block i of Q is Q_i Z_i.
#include <algorithm>
#include <utility>

#include "linalg/drivers.h"
#include "linalg/qr.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Blocks of rows are at least this many times as tall as wide, so each level shrinks the problem.
constexpr Index least_aspect = 4;

// Longer blocks gain nothing, and delay the overlap of copies.
constexpr Index ample_block_bytes = 512 * MiB;

}  // namespace

bool tall_skinny_qr(Session& session, const Input& a, const Matrix& q, const Matrix& r) {
  const Index m = a.matrix.rows();
  const Index n = a.matrix.columns();
  if (r.rows() != n || m < least_aspect * n || n == 0) return false;
  // Room for four blocks and ten n x n squares. geqrf's workspace may replace the fourth block.
  const Index row_bytes = n * size_of(r.dtype);
  const Index room =
      ((session.room_beside_homes() - (10 * Stack::alignment)) / row_bytes) - (10 * n);
  Index tallest = std::min({room / 4, m, std::max(ample_block_bytes / row_bytes, 8 * n)});
  while (tallest >= least_aspect * n &&
         session.worker().workspace_bytes(Dense::geqrf, r.dtype, tallest, n) / row_bytes >
             room - (3 * tallest)) {
    tallest = tallest * 3 / 4;
  }
  if (tallest < least_aspect * n) return false;
  session.note("TSQR");
  const Index blocks = std::max<Index>(ceil_div(m, tallest), 2);
  const Index height = ceil_div(m, blocks);
  const auto block_of = [&](const Matrix& tall, Index i) {
    const Index first = share_begin(m, blocks, i);
    return tall.row_range(first, share_begin(m, blocks, i + 1) - first);
  };
  const auto for_each_block = [&](int tall_slots, const auto& step) {
    const Scope scope(session);
    std::vector<std::pair<Slots, Slots>> slots;
    for (int number = 0; number < session.worker_count(); ++number) {
      slots.emplace_back(Slots(session.worker(number), r.dtype, height * n, tall_slots),
                         Slots(session.worker(number), r.dtype, n * n));
    }
    session.repeat(blocks, [&](Index i) {
      auto& [tall, square] = slots[i % session.worker_count()];
      step(session.worker(i), i, tall, square);
    });
  };

  const Matrix stack = session.allocate_home(r.dtype, blocks * n, n);
  for_each_block(3, [&](Worker& worker, Index i, Slots& tall, Slots& square) {
    const Input rows = a.with(block_of(a.matrix, i));
    const Matrix work = tall.next(rows.matrix.rows(), n);
    const Matrix triangle = square.next(n, n);
    rows.load(worker, work);
    householder_qr(worker, work, n, q.columns(), triangle);
    a.restore(worker, triangle);
    worker.copy(triangle, stack.row_range(i * n, n));
    if (!q.empty()) worker.copy(work, block_of(q, i));
  });
  const Matrix mixing = session.allocate_home(r.dtype, stack.rows(), q.columns());
  qr(session, a.with_result(stack), mixing, r);
  if (q.empty()) return true;
  for_each_block(4, [&](Worker& worker, Index i, Slots& tall, Slots& square) {
    const Matrix home = block_of(q, i);
    const Matrix local = tall.load(home);
    const Matrix product = tall.next(home.rows(), n);
    gemm(worker, 1, local, square.load(mixing.row_range(i * n, n)), 0, product);
    worker.copy(product, home);
  });
  return true;
}

bool suits_tsqr_over_ranks(const Matrix& a, const Matrix& q) {
  return a.is_sharded() && a.rows() >= 2 * a.columns() * a.shards->team->size() &&
         q.columns() <= a.columns();
}

// Half as many ranks factor the stack, so the triangles merge up a tree.
void tsqr_over_ranks(Input a, DType dtype, const Matrix& q, const Matrix& sized,
                     const std::function<void(const Input& stack, const Matrix& z)>& at_root) {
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
    const Matrix rows = team.deal_rows(dtype, m, n, ways);
    team.move(a.matrix, rows);
    if (team.rank() < ways) qr(session, a.with(own(rows)), own_q, own(stack));
  }
  const Matrix mixing = team.deal_rows(dtype, ways * n, q.columns(), ways);
  tsqr_over_ranks(a.with_result(stack), dtype, mixing, sized, at_root);
  if (restores) scale_home(session, sized, 1 / a.factor());
  const Matrix product = team.deal_rows(dtype, m, q.columns(), ways);
  multiply(session, 1, own_q, own(mixing), 0, own(product));
  team.move(product, q);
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
