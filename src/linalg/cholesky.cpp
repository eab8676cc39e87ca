// Cholesky. The streamed form keeps only the lower triangle of each block. In a single process the
// leading corner goes first: it has the most flops per byte, which hides the page faults of a newly
// allocated result.
#include <algorithm>
#include <cmath>

#include "linalg/admission.h"
#include "linalg/drivers.h"
#include "linalg/elimination.h"
#include "linalg/routines.h"

namespace einfold::linalg {
namespace {

// Products need this depth to hide the transfers. Wider blocks move flops into the slower trsm.
constexpr Index best_block = 1024;

// On an H100, applying this many finished blocks to a new block takes as long as loading it.
constexpr size_t early_blocks = 4;

// What undoes a member's scale factor in L.
double root_factor(const Input& a, Index member = 0) {
  return a.stays_scaled || std::isnan(a.factor(member)) ? 1 : 1 / std::sqrt(a.factor(member));
}

void cholesky_in_core(Worker& worker, const Input& a, const Matrix& l, const Matrix& status) {
  // cuSOLVER is slower on the upper triangle, which is what a row-major matrix would give it.
  const bool in_place =
      worker.holds(l) && l.is_row_major() && (worker.is_cpu() || a.matrix.is_same_view(l));
  const Matrix factor = in_place ? l : room_for(worker, l);
  const Admission admission(worker, a);
  admission.load(factor, Part::lower);
  potrf(worker, factor, admission.info());
  fill(worker, factor, 0, Part::above);
  for (Index member = 0; member < std::ssize(a.factors); ++member) {
    if (a.factor(member) != 1) scale(worker, factor.member_range(member), root_factor(a, member));
  }
  worker.copy(factor, l);
  admission.finish(status);
}

// The rows of `block` that have the numbers of the columns of `other`. Blocks here are parts of
// block columns, each at() its place in L.
Matrix rows_for(const Matrix& block, const Matrix& other) {
  return block.row_range(other.column() - block.row(), other.columns());
}

class BlockedCholesky : public Elimination {
 public:
  BlockedCholesky(Session& session, const Input& a, const Matrix& l, Blocks blocks)
      : Elimination(session, a, l.dtype, Dense::potrf, blocks),
        result_(l),
        l_(streams() ? l.at(0, 0) : dealt_),
        n_(l.rows()) {
    note("Cholesky");
    choose_widths(n_);
    if (streams() && session.worker().available() / size_of(dtype_) / n_ >= 8 * best_block)
      panel_ = best_block;
    block_ = panel_;
    row_major_ = l_.is_row_major();
    log_.emplace(team_, grid_, n_, block_);
  }

  // Returns the pivot that failed, a_not_finite, or 0.
  Index run() {
    if (streams() && !factor_corner(session_.worker())) return a_not_finite;
    if (blocks_ == Blocks::on_gpus && !is_finite(a_.matrix, Part::lower)) return a_not_finite;
    std::vector<Index> ends{corner_};
    for (Index first = 0; corner_ < n_ && first < n_; first = ends.back()) {
      const Index number = std::ssize(ends);
      ends.push_back(end_of_round(session_.worker(number), first));
      run_round(number, {first, ends.back()});
      // While the devices are busy, the host zeroes the upper part and checks older rounds' pivots.
      for (Index j = first; j < ends.back(); j += block_) {
        fill_home(session_, result_.block(corner_, j, j - corner_, block_), 0);
      }
      const Index settled = number - team_.terms().workers;
      if (const Index pivot = settled < 0 ? 0 : log_->failure_before(ends[settled])) return pivot;
    }
    if (blocks_ == Blocks::on_ranks) team_.move(l_, result_);
    return log_->failure_before(n_);
  }

 private:
  bool has_diagonal(const Matrix& block) const {
    return grid_.has_row(block.column()) && block.row() == grid_.local_row(block.column());
  }

  Matrix below_diagonal(const Matrix& block) const {
    return block.row_range(has_diagonal(block) ? block.columns() : 0);
  }

  // A(i:, j) -= L(i:, k) L(j, k)^H, where `finished` ends with L(i:, k) and `factor` is L(j, k).
  void update(Worker& worker, const Matrix& block, const Matrix& finished,
              const Matrix& factor) const {
    const Matrix rest = below_diagonal(block);
    if (has_diagonal(block)) herk(worker, -1, factor, 1, block.row_range(0, factor.rows()));
    gemm(worker, -1, finished.row_range(finished.rows() - rest.rows()), factor.h(), 1, rest);
  }

  Index block_bytes(Index rows) const {
    return round_up(grid_.most_rows(rows) * block_ * size_of(dtype_), Stack::alignment);
  }

  // What blocks may take of `room`. The rest is for potrf, and for scanning or filling homes.
  Index room_for_blocks(const Worker& worker, Index room) const {
    return room - worker.workspace_bytes(Dense::potrf, dtype_, block_, block_) - (room / 128) -
           (2 * Stack::alignment);
  }

  Index most_columns() const {
    const Index workers = session_.worker_count();
    return team_.is_alone() && workers > 1 ? ceil_div(n_, 2 * workers) : n_;
  }

  Index panel_rows(Index first) const { return first == 0 && corner_ > 0 ? corner_ : n_ - first; }

  // Unless the whole matrix fits, about a quarter or more of the rows stay below the corner, so
  // that the products on those rows hide the reloading of the corner.
  Index corner_order(const Worker& worker) const {
    Index room = room_for_blocks(worker, worker.available()) - block_bytes(block_);
    Index order = block_;
    while (order < most_columns() && (room -= block_bytes(order + block_)) >= 0) order += block_;
    return order >= n_ ? n_ : std::clamp(round_up(n_ / 4 * 3, block_), block_, order);
  }

  // Blocks never grow from left to right, so on ranks the first of each step bounds the others.
  Index end_of_round(const Worker& worker, Index first) const {
    if (blocks_ == Blocks::on_gpus) return n_;
    const Index beside_feed = worker.available() - (2 * block_bytes(panel_rows(first)));
    Index room = team_.is_alone() ? room_for_blocks(worker, beside_feed) : room_beside_panels();
    Index end = first;
    do {
      room -= block_bytes(n_ - top_of(end));
      end += block_ * (team_.is_alone() ? 1 : workers_across());
    } while (end < n_ && end - first < most_columns() && block_bytes(n_ - top_of(end)) <= room);
    return std::min(end, n_);
  }

  // Returns false, with nothing written, if any entry of A is not finite.
  bool factor_corner(Worker& worker) {
    const Scope scope(session_);
    const Matrix& a = a_.matrix;
    const Matrix sizes = worker.allocate(DType::float64, 2);
    fill(worker, sizes, 0);
    corner_ = corner_order(worker);
    std::vector<Matrix> blocks;
    for (Index j = 0; j < corner_; j += block_) {
      const size_t finished = std::min(blocks.size(), early_blocks);
      const Matrix& block = blocks.emplace_back(load(worker, a.block(j, j, corner_ - j, block_)));
      measure(worker, block, sizes, Part::lower);  // saves a scan on the host
      for (size_t k = 0; k < finished; ++k)
        update(worker, block, blocks[k], rows_for(blocks[k], block));
      if (finished < early_blocks) finish(worker, block, rows_for(block, block));
    }
    for (size_t k = early_blocks; k < blocks.size(); ++k) {
      finish(worker, blocks[k], rows_for(blocks[k], blocks[k]));
      for (size_t j = k + 1; j < blocks.size(); ++j)
        update(worker, blocks[j], blocks[k], rows_for(blocks[k], blocks[j]));
    }

    if (!is_finite(a.block(corner_, 0, n_, corner_), Part::full) ||
        !is_finite(a.from(corner_, corner_), Part::lower) ||
        std::isinf(worker.fetch<double>(sizes, DType::float64).front())) {
      return false;
    }
    // Zero the upper part first: that is cheap on pages that the system has just cleared.
    fill_home(session_, l_.row_range(0, corner_), 0, Part::above);
    for (const Matrix& block : blocks) store(worker, block);
    return true;
  }

  Index top_of(Index column) const final { return std::max(column, corner_); }

  void open_feeds(std::span<const Slab> slabs, Index first) final {
    feed_.emplace(team_, slabs, dtype_, grid_.most_rows(panel_rows(first)) * block_, row_major_);
    if (grid_.rows > 1) factors_.emplace(team_, slabs, dtype_, std::ssize(slabs) * block_ * block_);
  }

  void deliver(Index column, Index next, std::span<const Slab> slabs) final {
    feed_->deliver(l_.block(next, column, n_, block_), column / block_, factored_);
    resident_ = factored_.first() == column ? factored_ : Slab{};
    if (grid_.rows == 1) return;
    std::vector<Span> tiles;
    for (const Slab& slab : slabs)
      tiles.push_back({slab.first(), slab.first() + slab.matrix.columns()});
    factors_->spread(*feed_, grid_, tiles);
    first_spread_ = slabs.empty() ? 0 : slabs.front().first();
  }

  void apply(const Slab& slab) final {
    const auto& [worker, block] = slab;
    const Matrix finished = resident_.worker == worker ? resident_.matrix : feed_->at(*worker);
    const Index stacked = (slab.first() - first_spread_) / grid_.columns;
    update(*worker, block, finished,
           grid_.rows > 1 ? factors_->at(*worker).row_range(stacked, block.columns())
                          : rows_for(block.column() < finished.row() ? head_ : finished, block));
  }

  void factor(Index j, const Slab& slab) final {
    if (slab.worker == nullptr) return team_.broadcast({}, grid_.column_from(0));
    const auto& [worker, block] = slab;
    if (j < corner_) {
      feed_->deliver(l_.block(j, j, corner_ - j, block_), j / block_);
      head_ = feed_->at(*worker);
      finish(*worker, block, rows_for(head_, block));
    } else {
      const Index width = block.columns();
      finish(
          *worker, block,
          has_diagonal(block) ? block.row_range(0, width) : worker->allocate(dtype_, width, width));
    }
    store(*worker, block);
  }

  // L(j, j) L(j, j)^H = A(j, j), and L(i:, j) = A(i:, j) L(j, j)^-H. `diagonal` is for L(j, j).
  void finish(Worker& worker, const Matrix& block, const Matrix& diagonal) const {
    if (has_diagonal(block)) {
      potrf(worker, diagonal, log_->status(worker, block.column()));
      fill(worker, diagonal, 0, Part::above);
    }
    team_.broadcast({&diagonal, 1}, grid_.column_from(grid_.row_of(block.column())));
    trsm(worker, below_diagonal(block), Triangle{diagonal, Part::lower}.h());
  }

  void store(Worker& worker, const Matrix& block) const {
    const Matrix& home = blocks_ == Blocks::on_gpus ? result_ : l_;
    worker.copy(block, own(home.column_range(block.column(), block_))
                           .row_range(team_.is_alone() ? block.row() : 0, block.rows()));
    if (has_diagonal(block)) log_->record(worker, block.column());
  }

  bool is_finite(const Matrix& home, Part part) {
    return std::isfinite(sizes_of(session_, home, dtype_, part).front().largest);
  }

  Matrix result_;
  Matrix l_;  // the result itself, or the dealt working copy
  Index n_;
  Index corner_ = 0;  // the order of the leading triangle
  std::optional<PivotLog> log_;
  std::optional<Feed> feed_;
  std::optional<Feed> factors_;  // on a grid of several rows, L(j, k) for each slab j
  Index first_spread_ = 0;       // the first of those slabs' columns
  Matrix head_;    // the corner's rows of the latest block that was factored below the corner
  Slab resident_;  // the delivered panel, if a worker still has it as a block
};

// The corner finds a bad entry itself, so a lone matrix is scanned only if it may be tiny. A batch
// reports a bad entry before it factors any member.
Input screened_for_blocks(Session& session, const Operands& operands, DType dtype) {
  const Matrix& a = operands.a;
  if (operands.is_screened || a.members() > 1 || a.is_sharded()) return operands.screen()[0];
  const Scalar first =
      worker_near(session, a).fetch<Scalar>(a.block(0, 0, 1, 1), DType::complex128).front();
  Input input = a;
  session.rarely(safe_factor_for(std::abs(first), dtype) > 1,
                 [&] { input = operands.screen()[0]; });
  return input;
}

}  // namespace

void cholesky(Session& session, const Operands& operands, const Matrix& l, const Matrix& status) {
  const auto in_core = [&](Worker& worker, const Input& a, const Input&, const Chunk& chunk) {
    session.note("Cholesky");
    cholesky_in_core(worker, a, chunk(l), chunk(status));
  };
  if (admit_in_chunks(session, operands, l, status, in_core)) return;
  const Input a = screened_for_blocks(session, operands, l.dtype);
  one_by_one(session, a, [&](const Chunk& one) {
    with_best_blocks(session, a.matrix, [&](Blocks blocks) {
      const Index pivot = BlockedCholesky(session, a.of(one), one(l), blocks).run();
      session.host().send(&pivot, DType::int64, one(status));
    });
    const double factor = root_factor(a, one.first);
    session.rarely(factor != 1, [&] { scale_home(session, one(l), factor); });
  });
}

}  // namespace einfold::linalg
