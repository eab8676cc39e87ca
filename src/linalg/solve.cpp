// Linear systems and inverses, by LU with partial pivoting. A panel is factored on one worker, in
// whole columns, so the search for a pivot takes no message.
#include <algorithm>
#include <map>
#include <numeric>

#include "linalg/admission.h"
#include "linalg/drivers.h"
#include "linalg/elimination.h"
#include "linalg/lu.h"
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
void solve_in_core(Worker& worker, const Input& a, const Input& b, const Matrix& x,
                   const Matrix& status) {
  const bool inverts = b.matrix.columns() == 0;
  const bool permutes =
      has_gpu_solver(worker) && (inverts || (worker.holds(b.matrix) && b.matrix.dtype == x.dtype));
  const Admission admission(worker, a);
  const Matrix solution = room_for(worker, x);
  const Matrix square = worker.allocate(x.dtype, x.rows(), x.rows(), x.members());
  const Matrix lu = permutes && inverts ? solution : square;
  const Matrix pivots = worker.allocate(DType::int64, x.rows(), 1, x.members());
  admission.load(lu);
  getrf(worker, lu, pivots, admission.info());
  if (!permutes) {
    inverts ? set_identity(worker, solution) : admission.load_side(b, solution);
    getrs(worker, lu, pivots, solution);
  } else if (inverts) {  // A^-1 = U^-1 L^-1 P
    set_identity(worker, square);
    invert_lower(worker, lu, square);
    trsm(worker, {lu, Part::upper}, square);
    worker.run({.routine = Dense::admit, .right = true},
               {written(solution), read(square), read({}), read(pivots)});
  } else {
    admission.load_side(b, solution, pivots);
    trsm(worker, {lu, Part::below}, solution);
    trsm(worker, {lu, Part::upper}, solution);
  }
  restore_solution(worker, solution, a, b);
  worker.copy(solution, x);
  admission.finish(status);
}

// A panel's row swaps, for a rank that has the panel's top rows in its slabs' headroom. The first
// half of the result reorders those rows. The second exchanges each with at most one local row, so
// the ranks of a column can take their turns in any order. Both are pivots for swap_rows().
std::vector<Index> swaps_on_grid(const Grid& grid, Index top, std::span<const Index> pivots,
                                 Index order) {
  const Index count = std::ssize(pivots);
  std::vector<Index> swaps(2 * count);
  std::vector<Index> wanted(count);
  std::iota(wanted.begin(), wanted.end(), 0);
  std::vector<Index> present = wanted;
  std::map<Index, Index> partners;  // for each lower row, the top row that it is exchanged with
  for (Index i = 0; i < count; ++i) {
    // A dry run has no pivots, and after an overflow they may be out of range.
    const Index other = std::clamp(pivots[i] - 1, i, order - top - 1);
    const Index partner = other < count ? other : partners.try_emplace(other, i).first->second;
    std::swap(wanted[i], wanted[partner]);
    const bool leaves = other >= count && partner == i && grid.has_row(top + other);
    swaps[count + i] = 1 + (leaves ? count + grid.local_row(top + other) : i);
  }
  for (Index i = 0; i < count; ++i) {
    const auto found = std::find(present.begin() + i, present.end(), wanted[i]);
    swaps[i] = 1 + (found - present.begin());
    std::swap(present[i], *found);
  }
  return swaps;
}

// Each block of L stays in the order of rows that its own pivots gave it. Later pivots are applied
// to the matrices that L acts on, so L is written only once.
class BlockedLu : public Elimination {
 public:
  BlockedLu(Session& session, const Input& a, DType dtype, Blocks blocks, bool keeps_diagonal)
      : Elimination(session, a, dtype, Dense::getrf, blocks),
        n_(a.matrix.rows()),
        factors_(dealt_),
        pivots_(session.allocate_home(DType::int64, n_, 1)),
        diagonal_(session.allocate_home(dtype, keeps_diagonal ? n_ : 0, 1)) {
    note("LU");
    if (streams()) {
      Worker& first = session.worker();
      const bool stays = session.worker_count() == 1 && !first.is_cpu() &&
                         n_ * n_ * size_of(dtype) < first.available() / 4 * 3;
      factors_ = stays ? first.allocate(dtype, n_, n_) : session.allocate_home(dtype, n_, n_);
    }
    choose_widths(n_);
    block_ = std::min(block_, std::max(round_down(most_getrf_elements / n_, panel_), panel_));
    log_.emplace(team_, grid_, n_, block_);
  }

  // Returns the pivot that is zero, or 0.
  Index solve(const Input& b, const Matrix& x) {
    eliminate();
    if (const Index pivot = log_->failure_before(n_)) return pivot;
    SlabPlan plan = slabs_for(x);
    plan.from_identity = b.matrix.empty();
    by_slabs(team_, b.matrix, x, plan, [&](std::span<const Slab> slabs, Index) {
      for (const auto& [worker, c] : slabs) b.apply_factors(*worker, c);
      open_feeds(slabs, 0);
      feed_->serve_only(ceil_div(x.columns(), plan.width));
      for (Index k = 0; k < n_; k += panel_) {
        deliver(k, 0, slabs);
        for (const Slab& slab : slabs) apply(slab);
      }
      for (Index k = round_down(n_ - 1, panel_); k >= 0; k -= panel_) substitute(k, slabs);
      for (const auto& [worker, c] : slabs) restore_solution(*worker, c, a_, b);
    });
    return 0;
  }

  std::vector<Scalar> signed_diagonal() {
    eliminate();
    std::vector<Scalar> values(n_);
    for (Index j = 0; j < n_; j += block_) {
      if (grid_.owner(j / block_) != team_.rank()) continue;
      Worker& host = session_.host();
      const auto own = host.fetch<Scalar>(diagonal_.row_range(j, block_), DType::complex128);
      const auto pivots = host.fetch<Index>(pivots_.row_range(j, block_), DType::int64);
      for (Index i = 0; i < std::ssize(own); ++i)
        values[j + i] = pivots[i] == i + 1 ? own[i] : -own[i];
    }
    team_.sum(host_matrix(values.data(), DType::float64, 2 * n_));  // exactly, with zeros
    return values;
  }

 private:
  Index width_at(Index k) const { return std::min(panel_, n_ - k); }

  // A slab's rows with the numbers of the columns of the panel at k, if this rank has them.
  Matrix pivot_rows(const Slab& slab, Index k) const {
    return slab.matrix.row_range(grid_.local_row(k), width_at(k));
  }

  // Where every rank of a column finds those rows, once they are solved and broadcast.
  Matrix solved_rows(const Slab& slab, Index k) const {
    return grid_.rows == 1 ? pivot_rows(slab, k) : slab.matrix.row_range(-width_at(k), width_at(k));
  }

  void broadcast_solved_rows(std::span<const Slab> slabs, Index k, std::span<const int> ranks) {
    std::vector<Matrix> rows;
    for (const Slab& slab : slabs) rows.push_back(solved_rows(slab, k));
    team_.broadcast(rows, ranks);
  }

  void open_feeds(std::span<const Slab> slabs, Index /*first*/) final {
    feed_.emplace(team_, slabs, dtype_, grid_.most_rows(n_) * panel_);
    if (grid_.rows == 1) {
      pivot_feed_.emplace(team_, slabs, DType::int64, block_);
    } else {
      triangle_feed_.emplace(team_, slabs, dtype_, panel_ * panel_);
    }
  }

  void deliver(Index column, Index /*next*/, std::span<const Slab> slabs) final {
    const Index number = column / block_;
    starts_block_ = column % block_ == 0;
    if (starts_block_ && grid_.rows == 1)
      pivot_feed_->deliver(pivots_.row_range(column, block_), number);
    feed_->deliver(factors_.block(column, column, n_, panel_), number, factored_);
    if (grid_.rows > 1) solve_pivot_rows(column, slabs);
  }

  // The top rows go once round each column of ranks, and each rank swaps its pivot rows in. So the
  // traffic does not depend on the pivots. The last rank solves the rows, and broadcasts them.
  void solve_pivot_rows(Index k, std::span<const Slab> slabs) {
    const Scope scope(session_);
    const Index width = width_at(k);
    const Span top{k, k + width};
    triangle_feed_->spread(*feed_, grid_, {&top, slabs.empty() ? 0U : 1U});
    const std::vector<Index> swaps = swaps_on_grid(
        grid_, k, session_.host().fetch<Index>(pivots_.row_range(k, width), DType::int64), n_);
    std::map<const Worker*, Matrix> held;
    for (const auto& [worker, c] : slabs) {
      if (held.contains(worker)) continue;
      held[worker] = worker->allocate(DType::int64, width, 2);
      worker->send(swaps.data(), DType::int64, held[worker]);
    }
    const std::vector<int> ring = grid_.column_from(grid_.row_of(k));
    for (size_t turn = 0; turn < ring.size(); ++turn) {
      const bool is_last = turn + 1 == ring.size();
      for (const Slab& slab : slabs.first(ring[turn] == team_.rank() ? slabs.size() : 0)) {
        Worker& worker = *slab.worker;
        const Matrix rows = solved_rows(slab, k);
        if (turn == 0) {
          worker.copy(pivot_rows(slab, k), rows);
          swap_rows(worker, rows, held[&worker].column_range(0, 1));
        }
        swap_rows(worker, slab.matrix.row_range(-width), held[&worker].column_range(1));
        if (is_last) trsm(worker, {triangle_feed_->at(worker), Part::below}, rows);
      }
      if (!is_last) broadcast_solved_rows(slabs, k, std::span(ring).subspan(turn, 2));
    }
    broadcast_solved_rows(slabs, k,
                          grid_.column_from((grid_.row_of(k) + grid_.rows - 1) % grid_.rows));
  }

  // c = L^-1 P c, for one panel
  void apply(const Slab& slab) final {
    Worker& worker = *slab.worker;
    const Matrix l = feed_->at(worker);
    const Index k = l.column();
    const Matrix top = solved_rows(slab, k);
    if (grid_.rows == 1) {
      const Matrix pivots = starts_block_ ? pivot_feed_->at(worker) : Matrix{};
      swap_rows(worker, slab.matrix.row_range(pivots.row()), pivots);
      trsm(worker, {l.row_range(0, l.columns()), Part::below}, top);
    }
    if (grid_.has_row(k)) worker.copy(top, pivot_rows(slab, k));
    const Index below = grid_.local_row(k + top.rows());
    gemm(worker, -1, l.row_range(below - l.row()), top, 1, slab.matrix.row_range(below));
  }

  // c = U^-1 c, for one panel
  void substitute(Index k, std::span<const Slab> slabs) {
    feed_->deliver(factors_.block(0, k, k + panel_, panel_), k / block_);
    const Index above = grid_.local_row(k);
    for (const Slab& slab : slabs.first(grid_.has_row(k) ? slabs.size() : 0)) {
      Worker& worker = *slab.worker;
      trsm(worker, {feed_->at(worker).row_range(above), Part::upper}, pivot_rows(slab, k));
      worker.copy(pivot_rows(slab, k), solved_rows(slab, k));
    }
    broadcast_solved_rows(slabs, k, grid_.column_from(grid_.row_of(k)));
    for (const Slab& slab : slabs) {
      gemm(*slab.worker, -1, feed_->at(*slab.worker).row_range(0, above), solved_rows(slab, k), 1,
           slab.matrix.row_range(0, above));
    }
  }

  void factor(Index j, const Slab& block) final {
    if (grid_.rows > 1) factor_on_owner(j, block);
    if (block.worker == nullptr) return;
    if (grid_.rows == 1) factor_panel(*block.worker, j, block.matrix.row_range(j));
    block.worker->copy(block.matrix, own(factors_.column_range(j, block_)));
  }

  void factor_panel(Worker& worker, Index j, const Matrix& panel) {
    const Matrix pivots = worker.allocate(DType::int64, panel.columns());
    getrf(worker, panel, pivots, log_->status(worker, j));
    log_->record(worker, j);
    worker.copy(pivots, pivots_.row_range(j, block_));
    if (!diagonal_.empty()) worker.copy(panel.diagonal(), diagonal_.row_range(j, block_));
  }

  // Collective. The tiles from the diagonal down go to the block's owner, and come back factored.
  void factor_on_owner(Index j, const Slab& block) {
    const int owner = grid_.owner(j / block_);
    const Matrix whole =
        owner == team_.rank() ? block.worker->allocate(dtype_, n_ - j, width_at(j)) : Matrix{};
    std::vector<Shipment> tiles;
    std::vector<Shipment> places;
    for (Index i = j; i < n_ && block.worker != nullptr; i += block_) {
      if (grid_.has_row(i)) tiles.push_back({owner, pivot_rows(block, i)});
      if (whole.empty()) continue;
      places.push_back(
          {grid_.rank_at(grid_.row_of(i), grid_.column), whole.row_range(i - j, block_)});
    }
    team_.exchange(tiles, places);
    if (!whole.empty()) factor_panel(*block.worker, j, whole);
    team_.exchange(places, tiles);
    team_.broadcast(pivots_.row_range(j, block_), owner);
  }

  Index n_;
  Matrix factors_;
  Matrix pivots_;    // each counts from its block's first row
  Matrix diagonal_;  // of U, for the blocks that this rank owns
  std::optional<PivotLog> log_;
  std::optional<Feed> feed_, pivot_feed_, triangle_feed_;
  bool starts_block_ = false;  // whether the delivered panel is its block's first
};

}  // namespace

void require_getrf(const Worker& worker, Index order) {
  if (!worker.is_cpu() && order * order > most_getrf_elements)
    throw Shortage(tier_of(worker.id()), "the matrix is too large for the routine.", 0, 0);
}

std::vector<Scalar> signed_diagonal_of_lu(Session& session, const Input& a, DType dtype) {
  std::vector<Scalar> values;
  with_best_blocks(session, a.matrix, [&](Blocks blocks) {
    values = BlockedLu(session, a, dtype, blocks, true).signed_diagonal();
  });
  return values;
}

void solve(Session& session, const Operands& operands, const Matrix& x, const Matrix& status) {
  const auto in_core = [&](Worker& worker, const Input& a, const Input& b, const Chunk& chunk) {
    require_getrf(worker, x.rows());
    session.note("LU");
    solve_in_core(worker, a, b, chunk(x), chunk(status));
  };
  if (admit_in_chunks(session, operands, x, status, in_core)) return;
  const std::array<Input, 2> inputs = operands.screen();
  one_by_one(session, inputs[0], [&](const Chunk& one) {
    with_best_blocks(session, operands.a, [&](Blocks blocks) {
      BlockedLu lu(session, inputs[0].of(one), x.dtype, blocks, false);
      const Index pivot = lu.solve(inputs[1].of(one), one(x));
      session.host().send(&pivot, DType::int64, one(status));
    });
  });
}

}  // namespace einfold::linalg
