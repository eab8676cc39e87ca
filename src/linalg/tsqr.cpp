// QR of a tall matrix. For each block of rows, A_i = Q_i R_i. Then [R_1; R_2; ...] is
// [Z_1; Z_2; ...] R, and block i of Q is Q_i Z_i.
#include <algorithm>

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

}  // namespace einfold::linalg
