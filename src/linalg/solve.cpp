// Linear systems and inverses, by LU with partial pivoting. A worker always has whole columns, so
// the search for a pivot takes no message.
#include <algorithm>

#include "linalg/admission.h"
#include "linalg/drivers.h"
#include "linalg/elimination.h"
#include "linalg/no_solver.h"
#include "linalg/routines.h"

namespace einfold::linalg {
namespace {

// Turns the identity into the inverse of the unit lower triangle of `lu`. The zeros above the
// diagonal save flops, once the halves are large enough to fill a GPU.
void invert_lower(Worker& worker, const Matrix& lu, const Matrix& x) {
  constexpr Index least_half = 256;
  const Index half = round_down(lu.rows() / 2, 128);
  if (half < least_half) return trsm(worker, {lu, Part::below}, x);
  const Matrix corner = x.block(0, 0, half, half);
  invert_lower(worker, lu.block(0, 0, half, half), corner);
  gemm(worker, -1, lu.block(half, 0, lu.rows(), half), corner, 0, x.block(half, 0, x.rows(), half));
  trsm(worker, {lu.from(half, half), Part::below}, x.row_range(half));
}

// A GPU's getrs swaps rows one at a time, so on a GPU the permutation is folded into a copy that is
// needed anyway.
void solve_in_core(Worker& worker, const Input& a, const Matrix& b, const Matrix& x,
                   const Matrix& status) {
  const bool inverts = b.columns() == 0;
  const bool permutes =
      has_gpu_solver(worker) && (inverts || (worker.holds(b) && b.dtype == x.dtype));
  const Admission admission(worker, a);
  const Matrix solution = room_for(worker, x);
  const Matrix square = worker.allocate(x.dtype, x.rows(), x.rows(), x.members());
  const Matrix lu = permutes && inverts ? solution : square;
  const Matrix pivots = worker.allocate(DType::int64, x.rows(), 1, x.members());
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

// Each block of L stays in the order of rows that its own pivots gave it. Later pivots are applied
// to the matrices that L acts on, so L is written only once.
class BlockedLu : public Elimination {
 public:
  BlockedLu(Session& session, const Matrix& a, DType dtype)
      : Elimination(session, a, dtype, Dense::getrf),
        n_(a.rows()),
        factors_(a_.matrix),
        pivots_(session.allocate_home(DType::int64, n_, 1)) {
    session.note(team_.is_alone() ? "streamed LU" : "LU over ranks");
    if (team_.is_alone()) {
      Worker& first = session.worker();
      const bool stays = session.worker_count() == 1 && !first.is_cpu() &&
                         n_ * n_ * size_of(dtype) < first.available() / 4 * 3;
      factors_ = stays ? first.allocate(dtype, n_, n_) : session.allocate_home(dtype, n_, n_);
    }
    choose_widths(n_);
    block_ = std::min(block_, std::max(round_down(most_getrf_elements / n_, panel_), panel_));
    log_.emplace(team_, n_, block_);
  }

  // Returns the pivot that is zero, or 0.
  Index solve(const Matrix& b, const Matrix& x) {
    eliminate();
    if (const Index pivot = log_->failure_before(n_)) return pivot;
    by_slabs(team_, b, x, {slab_width(x)}, [&](std::span<const Slab> slabs, Index) {
      if (b.empty()) std::ranges::for_each(slabs, [](const Slab& slab) { set_identity(slab); });
      open_feeds(slabs, 0);
      for (Index k = 0; k < n_; k += panel_) {
        deliver(k, 0);
        for (const Slab& slab : slabs) apply(slab);
      }
      for (Index k = round_down(n_ - 1, panel_); k >= 0; k -= panel_) {
        feed_->deliver(factors_.block(0, k, k + panel_, panel_), k / block_);
        for (const auto& [worker, c] : slabs) substitute(*worker, c);
      }
    });
    return 0;
  }

 private:
  void open_feeds(std::span<const Slab> slabs, Index /*first*/) final {
    feed_.emplace(team_, slabs, dtype_, n_ * panel_);
    pivot_feed_.emplace(team_, slabs, DType::int64, block_);
  }

  void deliver(Index column, Index /*next*/) final {
    const Index number = column / block_;
    starts_block_ = column % block_ == 0;
    if (starts_block_) pivot_feed_->deliver(pivots_.row_range(column, block_), number);
    feed_->deliver(factors_.block(column, column, n_, panel_), number);
  }

  // c = L^-1 P c, for one panel
  void apply(const Slab& slab) final {
    Worker& worker = *slab.worker;
    const Matrix pivots = starts_block_ ? pivot_feed_->at(worker) : Matrix{};
    swap_rows(worker, slab.matrix.row_range(pivots.row()), pivots);
    const Matrix l = feed_->at(worker);
    const Matrix c = slab.matrix.row_range(l.row());
    const Matrix top = c.row_range(0, l.columns());
    trsm(worker, {l.row_range(0, l.columns()), Part::below}, top);
    gemm(worker, -1, l.row_range(l.columns()), top, 1, c.row_range(l.columns()));
  }

  // c = U^-1 c, for one panel
  void substitute(Worker& worker, const Matrix& c) {
    const Matrix u = feed_->at(worker);
    const Index k = u.column();
    const Matrix bottom = c.row_range(k, u.columns());
    trsm(worker, {u.row_range(k), Part::upper}, bottom);
    gemm(worker, -1, u.row_range(0, k), bottom, 1, c.row_range(0, k));
  }

  void factor(const Slab& block) final {
    Worker& worker = *block.worker;
    const Index j = block.first();
    const Matrix pivots = worker.allocate(DType::int64, block.matrix.columns());
    getrf(worker, block.matrix.row_range(j), pivots, log_->status(worker, j));
    log_->record(worker, j);
    worker.copy(pivots, pivots_.row_range(j, block_));
    worker.copy(block.matrix, own(factors_.column_range(j, block_)));
  }

  Index n_;
  Matrix factors_;
  Matrix pivots_;  // of this rank's blocks; each counts from its block's first row
  std::optional<PivotLog> log_;
  std::optional<Feed> feed_, pivot_feed_;
  bool starts_block_ = false;  // whether the delivered panel is its block's first
};

}  // namespace

void solve(Session& session, const Matrix& a, const std::function<Input()>& screen, const Matrix& b,
           const Matrix& x, const Matrix& status) {
  const Index n = x.rows();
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
    const Index pivot = BlockedLu(session, one(a), x.dtype).solve(one(b), one(x));
    session.host().send(&pivot, DType::int64, one(status));
  });
}

}  // namespace einfold::linalg
