// Linear systems and inverses, by LU with partial pivoting. The streamed form is left-looking: a
// slab of columns stays on a device while the finished factors are loaded panel by panel.
#include <algorithm>

#include "linalg/admission.h"
#include "linalg/drivers.h"
#include "linalg/no_solver.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Turns the identity into the inverse of the unit lower triangle of `lu`. The zeros above the
// diagonal save flops, once the halves are large enough to fill a GPU.
void invert_lower(Worker& worker, const Matrix& lu, const Matrix& x) {
  constexpr Index least_half = 256;
  const Index half = round_down(lu.rows / 2, 128);
  if (half < least_half) return trsm(worker, {lu, Part::below}, x);
  const Matrix corner = x.block(0, 0, half, half);
  invert_lower(worker, lu.block(0, 0, half, half), corner);
  gemm(worker, -1, lu.block(half, 0, lu.rows, half), corner, 0, x.block(half, 0, x.rows, half));
  trsm(worker, {lu.from(half, half), Part::below}, x.row_range(half));
}

// A GPU's getrs swaps rows one at a time, so on a GPU the permutation is folded into a copy that is
// needed anyway.
void solve_in_core(Worker& worker, const Input& a, const Matrix& b, const Matrix& x,
                   const Matrix& status) {
  const bool inverts = b.columns == 0;
  const bool permutes =
      has_gpu_solver(worker) && (inverts || (worker.holds(b) && b.dtype == x.dtype));
  const Admission admission(worker, a);
  const Matrix solution = room_for(worker, x);
  const Matrix square = worker.allocate(x.dtype, x.rows, x.rows, x.members);
  const Matrix lu = permutes && inverts ? solution : square;
  const Matrix pivots = worker.allocate(DType::int64, x.rows, 1, x.members);
  admission.load(lu);
  getrf(worker, lu, pivots, admission.info());
  if (!permutes) {
    inverts ? set_identity(worker, solution) : worker.copy(b, solution);
    getrs(worker, lu, pivots, solution);
  } else if (inverts) {  // A^-1 = U^-1 L^-1 P
    set_identity(worker, square);
    invert_lower(worker, lu, square);
    trsm(worker, {lu, Part::upper}, square);
    worker.run({.routine = Dense::admit, .right = true},
               {written(solution), read(square), read({}), read(pivots)});
  } else {
    admission.load_permuted(b, pivots, solution);
    trsm(worker, {lu, Part::below}, solution);
    trsm(worker, {lu, Part::upper}, solution);
  }
  worker.copy(solution, x);
  admission.finish(status);
}

// Each slab of L stays in the order of rows that its own pivots gave it. Later pivots are applied
// to the matrices that L acts on, so L is written only once.
class StreamedLu {
 public:
  StreamedLu(Session& session, DType dtype, Index n) : session_(session), n_(n) {
    Worker& first = session.worker();
    const bool stays = session.worker_count() == 1 && !first.is_cpu() &&
                       n * n * size_of(dtype) < first.available() / 4 * 3;
    pivots_ = session.host().allocate(DType::int64, n);
    factors_ = stays ? first.allocate(dtype, n, n) : session.allocate_home(dtype, n, n);
    for (int number = 0; number < session.worker_count(); ++number) {
      local_pivots_.push_back(session.worker(number).allocate(DType::int64, n));
    }
    const SlabWidths widths = choose_slab_widths(session, Dense::getrf, dtype, n, n);
    panel_ = widths.panel;
    slab_ = std::min(widths.slab, std::max(round_down(most_getrf_elements / n, panel_), panel_));
  }

  // Returns the pivot that is zero, or 0.
  Index factor(const Matrix& a) {
    const Matrix infos = session_.host().allocate(DType::int32, ceil_div(n_, slab_));
    session_.repeat(ceil_div(n_, slab_), [&](Index number) {
      const Scope scope(session_);
      const Index j = number * slab_;
      Worker& worker = session_.worker(number);
      const Matrix slab = copy_of(worker, a.column_range(j, slab_), factors_.dtype);
      eliminate(number, slab, j);
      const Matrix pivots = pivots_at(number).row_range(j, slab_);
      const Matrix info = worker.allocate(DType::int32, 1);
      getrf(worker, slab.row_range(j), pivots, info);
      worker.copy(info, infos.row_range(number, 1));
      worker.copy(pivots, pivots_.row_range(j, slab_));
      worker.copy(slab, factors_.column_range(j, slab_));
    });
    return first_failed_pivot(session_.host(), infos, slab_);
  }

  void solve(const Matrix& b, const Matrix& x) {
    session_.repeat(ceil_div(x.columns, slab_), [&](Index number) {
      const Scope scope(session_);
      const Index j = number * slab_;
      Worker& worker = session_.worker(number);
      const Matrix home = x.column_range(j, slab_);
      const Matrix slab = worker.allocate(x.dtype, n_, home.columns);
      if (b.columns == 0) {
        fill(worker, slab, 0);
        fill(worker, slab.row_range(j).diagonal(), 1);
      } else {
        worker.copy(b.column_range(j, slab_), slab);
      }
      eliminate(number, slab, n_);
      substitute(worker, slab);
      worker.copy(slab, home);
    });
  }

 private:
  const Matrix& pivots_at(Index number) const {
    return local_pivots_[number % session_.worker_count()];
  }

  static Matrix resident(Worker& worker, Slots& slots, const Matrix& home) {
    return worker.holds(home) ? home : slots.load(home);
  }

  // c = L^-1 P c, by the columns of L before `end`.
  void eliminate(Index number, const Matrix& c, Index end) {
    const Scope scope(session_);
    Worker& worker = session_.worker(number);
    Slots slots(worker, c.dtype, n_ * panel_);
    for (Index k = 0; k < end; k += panel_) {
      if (k % slab_ == 0) {
        const Matrix pivots = pivots_at(number).row_range(k, slab_);
        worker.copy(pivots_.row_range(k, slab_), pivots);
        swap_rows(worker, c.row_range(k), pivots);
      }
      const Matrix l = resident(worker, slots, factors_.block(k, k, n_, panel_));
      const Matrix top = c.row_range(k, l.columns);
      trsm(worker, {l.row_range(0, l.columns), Part::below}, top);
      gemm(worker, -1, l.row_range(l.columns), top, 1, c.row_range(k + l.columns));
    }
  }

  // c = U^-1 c
  void substitute(Worker& worker, const Matrix& c) {
    const Scope scope(session_);
    Slots slots(worker, c.dtype, n_ * panel_);
    for (Index k = round_down(n_ - 1, panel_); k >= 0; k -= panel_) {
      const Matrix u = resident(worker, slots, factors_.block(0, k, k + panel_, panel_));
      const Matrix bottom = c.row_range(k, u.columns);
      trsm(worker, {u.row_range(k), Part::upper}, bottom);
      gemm(worker, -1, u.row_range(0, k), bottom, 1, c.row_range(0, k));
    }
  }

  Session& session_;
  Index n_;
  Index panel_;
  Index slab_;
  Matrix factors_;
  Matrix pivots_;  // each counts from its slab's first row
  std::vector<Matrix> local_pivots_;
};

}  // namespace

void solve(Session& session, const Matrix& a, const std::function<Input()>& screen, const Matrix& b,
           const Matrix& x, const Matrix& status) {
  const Index n = x.rows;
  const auto in_core = [&](const Input& input) {
    return [&, input](Worker& worker, const Chunk& chunk) {
      if (!worker.is_cpu() && n * n > most_getrf_elements)
        throw Shortage(tier_of(worker.id()), "the matrix is too large for the routine.", 0, 0);
      session.note("LU");
      solve_in_core(worker, input.of(chunk), chunk(b), chunk(x), chunk(status));
    };
  };
  const bool defers = checks_while_loading(session, x.dtype, {a, b});
  if (in_chunks(session, a, in_core(defers ? unscreened(a) : screen()))) return;
  one_by_one(session, screen(), [&](const Chunk& one) {
    session.note("streamed LU");
    StreamedLu lu(session, x.dtype, n);
    const Index pivot = lu.factor(one(a));
    if (pivot == 0) lu.solve(one(b), one(x));
    session.host().send(&pivot, DType::int64, one(status));
  });
}

}  // namespace einfold::linalg
