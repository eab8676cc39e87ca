// QR of a matrix that no device can hold: by blocks of rows if it is narrow, and else of columns.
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

// Left-looking Householder QR: a slab stays on a device while earlier reflectors stream through.
class StreamedQr {
 public:
  StreamedQr(Session& session, const Matrix& a, const Matrix& q, DType dtype)
      : session_(session), m_(a.rows), count_(std::min(a.rows, a.columns)) {
    // Q may overwrite the reflectors: slabs are formed last to first, and use no later reflectors.
    const bool in_q = !q.empty() && q.is_column_major();
    reflectors_ = in_q ? q.column_range(0, count_) : session.allocate_home(dtype, m_, count_);
    const SlabWidths widths =
        choose_slab_widths(session, Dense::geqrf, dtype, m_, std::max(a.columns, q.columns));
    panel_ = widths.panel;
    slab_ = widths.slab;
    triangles_ = session.allocate_home(dtype, panel_, count_);
  }

  void factor(const Input& a, const Matrix& r) {
    session_.repeat(ceil_div(r.columns, slab_), [&](Index step) {
      const Index j = step * slab_;
      const Scope scope(session_);
      Worker& worker = session_.worker(j / slab_);
      const Matrix slab = a.with(a.matrix.column_range(j, slab_)).loaded(worker, r.dtype);
      reflect(worker, slab, std::min(j, count_), true);
      const Matrix active = slab.row_range(j);
      const Index found = std::min(active.rows, active.columns);
      const Matrix tau = worker.allocate(r.dtype, found);
      geqrf(worker, active, tau);
      a.restore(worker, slab.row_range(0, j));
      a.restore(worker, active, Part::upper);
      worker.copy(slab.row_range(0, std::min(j + found, count_)),
                  r.block(0, j, std::min(j + found, count_), slab_));
      for (Index k = 0; k < found; k += panel_) {
        const Scope block(session_);
        const Matrix v = active.block(k, k, m_, std::min(panel_, found - k));
        const Matrix t = worker.allocate(r.dtype, v.columns, v.columns);
        larft(worker, v, tau.row_range(k, panel_), t);
        worker.copy(t, triangles_.block(0, j + k, t.rows, t.rows));
      }
      worker.copy(slab.column_range(0, found), reflectors_.column_range(j, found));
    });
    fill_home(session_, r, 0, Part::below);
  }

  void form(const Matrix& q) {
    session_.repeat(ceil_div(q.columns, slab_), [&](Index step) {
      const Index j = round_down(q.columns - 1, slab_) - (step * slab_);
      const Scope scope(session_);
      Worker& worker = session_.worker(j / slab_);
      const Matrix home = q.column_range(j, slab_);
      const Matrix slab = worker.allocate(q.dtype, m_, home.columns);
      fill(worker, slab, 0);
      fill(worker, slab.row_range(j).diagonal(), 1);
      reflect(worker, slab, std::min(j + home.columns, count_), false);
      worker.copy(slab, home);
    });
  }

 private:
  // c = Q c, or Q^H c, for the Q of the reflectors before `end`.
  void reflect(Worker& worker, const Matrix& c, Index end, bool adjoint) {
    const Scope scope(session_);
    Slots for_v(worker, c.dtype, m_ * panel_);
    Slots for_t(worker, c.dtype, panel_ * panel_);
    const Index panels = ceil_div(end, panel_);
    session_.repeat(panels, [&](Index step) {
      const Index k = (adjoint ? step : panels - 1 - step) * panel_;
      const Matrix v = for_v.load(reflectors_.block(k, k, m_, panel_));
      const Matrix t = for_t.load(triangles_.block(0, k, v.columns, v.columns));
      larfb(worker, v, adjoint ? t.h() : t, c.row_range(k));
    });
  }

  Session& session_;
  Index m_;
  Index count_;
  Index panel_;
  Index slab_;
  Matrix reflectors_;
  Matrix triangles_;
};

}  // namespace

void streamed_qr(Session& session, const Input& a, const Matrix& q, const Matrix& r) {
  session.note("streamed Householder QR");
  StreamedQr streamed(session, a.matrix, q, r.dtype);
  streamed.factor(a, r);
  if (!q.empty()) streamed.form(q);
}

// For each block of rows, A_i = Q_i R_i. Then [R_1; R_2; ...] = [Z_1; Z_2; ...] R, and block i of Q
// is Q_i Z_i.
bool tall_skinny_qr(Session& session, const Input& a, const Matrix& q, const Matrix& r) {
  const Index m = a.matrix.rows;
  const Index n = a.matrix.columns;
  if (r.rows != n || m < least_aspect * n || n == 0) return false;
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
    const Matrix work = tall.next(rows.matrix.rows, n);
    const Matrix triangle = square.next(n, n);
    rows.load(worker, work);
    householder_qr(worker, work, n, q.columns, triangle);
    a.restore(worker, triangle);
    worker.copy(triangle, stack.row_range(i * n, n));
    if (!q.empty()) worker.copy(work, block_of(q, i));
  });
  const Matrix mixing = session.allocate_home(r.dtype, stack.rows, q.columns);
  qr(session, a.with_result(stack), mixing, r);
  if (q.empty()) return true;
  for_each_block(4, [&](Worker& worker, Index i, Slots& tall, Slots& square) {
    const Matrix home = block_of(q, i);
    const Matrix local = tall.load(home);
    const Matrix product = tall.next(home.rows, n);
    gemm(worker, 1, local, square.load(mixing.row_range(i * n, n)), 0, product);
    worker.copy(product, home);
  });
  return true;
}

}  // namespace einfold::linalg
