// Cholesky. The streamed form is left-looking over slabs as wide as a device holds, so each entry
// is loaded and stored once, and only finished columns are read again. The leading corner goes
// first: it has the most flops per byte, which hides the page faults of a newly allocated result.
#include <algorithm>
#include <cmath>

#include "linalg/admission.h"
#include "linalg/drivers.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Products need this depth to hide the transfers. Wider blocks move flops into the slower trsm.
constexpr Index best_block = 1024;

// On an H100, applying this many finished blocks to a new block takes as long as loading it.
constexpr size_t early_blocks = 4;

void cholesky_in_core(Worker& worker, const Input& a, const Matrix& l, const Matrix& status) {
  // cuSOLVER is slower on the upper triangle, which is what a row-major matrix would give it.
  const bool in_place =
      worker.holds(l) && l.is_row_major() && (worker.is_cpu() || a.matrix.is_same_view(l));
  const Matrix factor = in_place ? l : room_for(worker, l);
  const Admission admission(worker, a);
  admission.load(factor, Part::lower);
  potrf(worker, factor, admission.info());
  fill(worker, factor, 0, Part::above);
  worker.copy(factor, l);
  admission.finish(status);
}

// Part of a block column. Its tile is contiguous, so a transfer needs no packing.
struct Block {
  Index row;
  Index column;
  Matrix tile;

  bool has_diagonal() const { return row == column; }
  Matrix below_diagonal() const { return tile.row_range(has_diagonal() ? tile.columns : 0); }
  Matrix rows(Index from, Index count) const { return tile.row_range(from - row, count); }
};

// A(i:, j) -= L(i:, k) L(j, k)^H. L(j, k) comes from `head` if it lies above `finished`.
void update(Worker& worker, const Block& block, const Block& finished, const Block& head) {
  const Matrix factor =
      (block.column < finished.row ? head : finished).rows(block.column, block.tile.columns);
  const Matrix rest = block.below_diagonal();
  if (block.has_diagonal()) herk(worker, -1, factor, 1, block.tile.row_range(0, factor.rows));
  gemm(worker, -1, finished.tile.row_range(finished.tile.rows - rest.rows), factor.h(), 1, rest);
}

void update_all(Worker& worker, std::span<const Block> blocks, const Block& finished,
                const Block& head) {
  for (const Block& block : blocks) update(worker, block, finished, head);
}

class StreamedCholesky {
 public:
  StreamedCholesky(Session& session, const Matrix& a, const Matrix& l)
      : session_(session), a_(a), l_(l), n_(l.rows) {
    width_ = choose_slab_widths(session, Dense::potrf, l.dtype, n_, n_).panel;
    if (session.worker().available() / size_of(l.dtype) / n_ >= 8 * best_block) width_ = best_block;
    infos_ = session.host().allocate(DType::int32, ceil_div(n_, width_));
  }

  // Returns the pivot that failed, a_not_finite, or 0.
  Index run() {
    if (!factor_corner(session_.worker())) return a_not_finite;
    std::vector<Index> ends{corner_};
    for (Index first = 0; corner_ < n_ && first < n_; first = ends.back()) {
      ends.push_back(factor_slab(session_.worker(std::ssize(ends)), first));
      // While the devices are busy, the host zeroes the upper part and checks older slabs' pivots.
      for (Index j = first; j < ends.back(); j += width_) {
        fill_home(session_, l_.block(corner_, j, j - corner_, width_), 0);
      }
      const Index settled = std::ssize(ends) - 1 - session_.worker_count();
      if (const Index pivot = settled < 0 ? 0 : failure_before(ends[settled])) return pivot;
    }
    return failure_before(n_);
  }

 private:
  Index block_bytes(Index rows) const {
    return round_up(rows * width_ * size_of(l_.dtype), Stack::alignment);
  }

  // The bytes that the blocks leave free, for potrf's workspace and for scanning or filling homes.
  Index spare_bytes(const Worker& worker) const {
    return worker.workspace_bytes(Dense::potrf, l_.dtype, width_, width_) +
           (worker.available() / 128) + (2 * Stack::alignment);
  }

  Index most_columns() const {
    return ceil_div(n_, session_.worker_count() == 1 ? 1 : 2 * session_.worker_count());
  }

  // Unless the whole matrix fits, about a quarter or more of the rows stay below the corner, so
  // that the products on those rows hide the reloading of the corner.
  Index corner_order(const Worker& worker) const {
    Index room = worker.available() - spare_bytes(worker) - block_bytes(width_);
    Index order = width_;
    while (order < most_columns() && (room -= block_bytes(order + width_)) >= 0) order += width_;
    return order >= n_ ? n_ : std::clamp(round_up(n_ / 4 * 3, width_), width_, order);
  }

  Block load_block(Worker& worker, Index row, Index column, Index bottom) const {
    const Matrix home = a_.block(row, column, bottom - row, width_);
    return {row, column, Slots(worker, l_.dtype, home.elements(), 1, l_.is_row_major()).load(home)};
  }

  // Returns false, with nothing written, if any entry of A is not finite.
  bool factor_corner(Worker& worker) {
    const Scope scope(session_);
    const Matrix infos = worker.allocate(DType::int32, infos_.rows);
    const Matrix sizes = worker.allocate(DType::float64, 2);
    fill(worker, sizes, 0);
    corner_ = corner_order(worker);
    std::vector<Block> blocks;
    for (Index j = 0; j < corner_; j += width_) {
      const size_t finished = std::min(blocks.size(), early_blocks);
      const Block& block = blocks.emplace_back(load_block(worker, j, j, corner_));
      measure(worker, block.tile, sizes, Part::lower);  // saves a scan on the host
      for (size_t k = 0; k < finished; ++k) update(worker, block, blocks[k], blocks[k]);
      if (finished < early_blocks) finish(worker, block, block, infos);
    }
    for (size_t k = early_blocks; k < blocks.size(); ++k) {
      finish(worker, blocks[k], blocks[k], infos);
      update_all(worker, std::span(blocks).subspan(k + 1), blocks[k], blocks[k]);
    }

    if (!is_finite(a_.block(corner_, 0, n_, corner_), Part::full) ||
        !is_finite(a_.from(corner_, corner_), Part::lower) ||
        std::isinf(worker.fetch<double>(sizes, DType::float64).front())) {
      return false;
    }
    // Zero the upper part first: that is cheap on pages that the system has just cleared.
    fill_home(session_, l_.row_range(0, corner_), 0, Part::above);
    for (const Block& block : blocks) store(worker, block, infos);
    return true;
  }

  // Factors the rows below the corner, in as many columns as fit. Returns the slab's end column.
  Index factor_slab(Worker& worker, Index first) {
    const Scope scope(session_);
    const Matrix infos = worker.allocate(DType::int32, infos_.rows);
    Slots slots(worker, l_.dtype, (first == 0 ? corner_ : n_ - first) * width_, 2,
                l_.is_row_major());
    const auto load_finished = [&](Index row, Index column, Index bottom) {
      return Block{row, column, slots.load(l_.block(row, column, bottom - row, width_))};
    };
    const Index spare = spare_bytes(worker);
    std::vector<Block> blocks;
    Index end = first;
    do {
      blocks.push_back(load_block(worker, std::max(end, corner_), end, n_));
      end += blocks.back().tile.columns;
    } while (end < n_ && end - first < most_columns() &&
             block_bytes(n_ - std::max(end, corner_)) + spare <= worker.available());

    session_.repeat(first / width_, [&](Index step) {
      const Index k = step * width_;
      const Block finished = load_finished(first, k, n_);
      update_all(worker, blocks, finished, finished);
    });
    for (size_t k = 0; k < blocks.size(); ++k) {
      const Block& block = blocks[k];
      const Block head =
          block.has_diagonal() ? block : load_finished(block.column, block.column, corner_);
      finish(worker, block, head, infos);
      store(worker, block, infos);
      update_all(worker, std::span(blocks).subspan(k + 1), block, head);
    }
    return end;
  }

  // L(j, j) L(j, j)^H = A(j, j), and L(i:, j) = A(i:, j) L(j, j)^-H. `head` has row j.
  void finish(Worker& worker, const Block& block, const Block& head, const Matrix& infos) const {
    const Matrix diagonal = head.rows(block.column, block.tile.columns);
    if (block.has_diagonal()) {
      potrf(worker, diagonal, info_of(block, infos));
      fill(worker, diagonal, 0, Part::above);
    }
    trsm(worker, block.below_diagonal(), Triangle{diagonal, Part::lower}.h());
  }

  void store(Worker& worker, const Block& block, const Matrix& infos) const {
    worker.copy(block.tile, l_.block(block.row, block.column, block.tile.rows, width_));
    if (block.has_diagonal()) worker.copy(info_of(block, infos), info_of(block, infos_));
  }

  Matrix info_of(const Block& block, const Matrix& infos) const {
    return infos.row_range(block.column / width_, 1);
  }

  bool is_finite(const Matrix& home, Part part) {
    return std::isfinite(sizes_of(session_, home, l_.dtype, part).front().largest);
  }

  Index failure_before(Index column) {
    return first_failed_pivot(session_.host(), infos_.row_range(0, ceil_div(column, width_)),
                              width_);
  }

  Session& session_;
  Matrix a_;
  Matrix l_;
  Index n_;
  Index width_;
  Index corner_ = 0;  // the order of the leading triangle
  Matrix infos_;
};

}  // namespace

void cholesky(Session& session, const Matrix& a, const std::function<Input()>& screen,
              const Matrix& l, const Matrix& status) {
  const auto in_core = [&](const Input& input) {
    return [&, input](Worker& worker, const Chunk& chunk) {
      session.note("Cholesky");
      cholesky_in_core(worker, input.of(chunk), chunk(l), chunk(status));
    };
  };
  const bool defers = checks_while_loading(session, l.dtype, {a});
  const Input given = defers ? unscreened(a) : Input(a);
  if (session.fits([&] { in_core(given)(session.worker(), {0, 1}); })) {
    in_chunks(session, l, in_core(defers ? given : screen()));
    return;
  }
  session.note("streamed Cholesky");
  if (a.members > 1) screen();  // report a bad entry before factoring any member
  for (Index member = 0; member < a.members; ++member) {
    const Scope scope(session);
    const Chunk one{member, 1};
    const Index pivot = StreamedCholesky(session, one(a), one(l)).run();
    session.host().send(&pivot, DType::int64, one(status));
  }
}

}  // namespace einfold::linalg
