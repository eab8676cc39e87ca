// Cholesky. Streamed, it is left-looking over slabs as wide as a device holds, so that each entry
// is loaded and stored once, and only finished columns are read again. The first slab is the leading
// corner, which has the most arithmetic for its bytes: that hides the first touch of a new result.
#include <algorithm>
#include <cmath>

#include "linalg/admission.h"
#include "linalg/drivers.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Only products of this depth hide the link. The triangular solves, which are slower, grow with it.
constexpr Index best_block = 1024;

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

// Part of a block column. It is dense by itself, and so crosses the link as it is.
struct Block {
  Index row;
  Index column;
  Matrix tile;

  Matrix rows(Index from, Index count = size_limit) const {
    return tile.row_range(from - row, count);
  }
};

// A(i:, j) -= L(i:, k) L(j, k)^H. `finished` has the rows from i on, and `across` has row j.
void update(Worker& worker, const Block& block, const Block& finished, const Block& across) {
  const Matrix factor = across.rows(block.column, block.tile.columns);
  const Index on_diagonal = block.row == block.column ? factor.rows : 0;
  if (on_diagonal > 0) herk(worker, -1, factor, 1, block.tile.row_range(0, on_diagonal));
  gemm(worker, -1, finished.rows(block.row + on_diagonal), factor.h(), 1,
       block.tile.row_range(on_diagonal));
}

class StreamedCholesky {
 public:
  StreamedCholesky(Session& session, const Matrix& a, const Matrix& l)
      : session_(session), a_(a), l_(l), n_(l.rows) {
    width_ = choose_blocking(session, Dense::potrf, l.dtype, n_, n_).panel;
    if (session.worker().available() / size_of(l.dtype) / n_ >= 8 * best_block) width_ = best_block;
    infos_ = session.host().allocate(DType::int32, ceil_div(n_, width_));
  }

  // Returns the pivot that failed, a_not_finite, or 0.
  Index run() {
    if (!factor_corner(session_.worker())) return a_not_finite;
    std::vector<Index> ends{corner_};
    for (Index first = 0; corner_ < n_ && first < n_; first = ends.back()) {
      ends.push_back(factor_slab(session_.worker(std::ssize(ends)), first));
      // The host looks at older slabs while the devices are busy.
      const Index settled = std::ssize(ends) - 1 - session_.worker_count();
      if (const Index pivot = settled < 0 ? 0 : failure_before(ends[settled])) return pivot;
    }
    return failure_before(n_);
  }

 private:
  Index block_bytes(Index rows) const {
    return round_up(rows * width_ * size_of(l_.dtype), Pool::alignment);
  }

  // What the blocks must leave of a worker's memory: for potrf, and for passes over the homes.
  Index spare_bytes(const Worker& worker) const {
    return worker.workspace_bytes(Dense::potrf, l_.dtype, width_, width_) +
           (worker.available() / 128) + (2 * Pool::alignment);
  }

  Index most_columns() const {
    return ceil_div(n_, session_.worker_count() == 1 ? 1 : 2 * session_.worker_count());
  }

  // With less than a quarter of the rows below it, their products would not hide its second trip.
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

  // Returns whether the whole of A is finite.
  bool factor_corner(Worker& worker) {
    const Scope scope(session_);
    const Matrix infos = worker.allocate(DType::int32, infos_.rows);
    const Matrix sizes = worker.allocate(DType::float64, 2);
    fill(worker, sizes, 0);
    corner_ = corner_order(worker);
    std::vector<Block> blocks;
    for (Index j = 0; j < corner_; j += width_) {
      blocks.push_back(load_block(worker, j, j, corner_));
      measure(worker, blocks.back().tile, sizes, Part::lower);
    }
    // The device has seen the corner, which spares the host's memory a pass over it.
    const auto is_finite = [&] {
      const auto passes = [&](const Matrix& home, Part part) {
        return std::isfinite(sizes_of(session_, home, l_.dtype, part).front().largest);
      };
      return passes(a_.block(corner_, 0, n_, corner_), Part::full) &&
             passes(a_.block(corner_, corner_, n_, n_), Part::lower) &&
             std::isfinite(worker.fetch<double>(sizes, DType::float64).front());
    };
    const bool overwrites = a_.is_same_view(l_);
    if (overwrites && !is_finite()) return false;  // while it is whole
    factor_blocks(worker, blocks, nullptr, infos);
    return overwrites || is_finite();
  }

  // The rows below the corner, of as many columns as fit. Returns the column at which they end.
  Index factor_slab(Worker& worker, Index first) {
    const Scope scope(session_);
    const Matrix infos = worker.allocate(DType::int32, infos_.rows);
    Slots slots(worker, l_.dtype, (first == 0 ? corner_ : n_ - first) * width_, 2,
                l_.is_row_major());
    const Index spare = spare_bytes(worker);
    std::vector<Block> blocks;
    Index end = first;
    do {
      blocks.push_back(load_block(worker, std::max(end, corner_), end, n_));
      end += blocks.back().tile.columns;
    } while (end < n_ && end - first < most_columns() &&
             block_bytes(n_ - std::max(end, corner_)) + spare <= worker.available());

    for (Index k = 0; k < first; k += width_) {
      const Block finished{first, k, slots.load(l_.block(first, k, n_, width_))};
      for (const Block& block : blocks) update(worker, block, finished, finished);
    }
    factor_blocks(worker, blocks, &slots, infos);
    return end;
  }

  // Finishes blocks that lack only each other's updates. The corner's columns come through `slots`.
  void factor_blocks(Worker& worker, std::span<const Block> blocks, Slots* slots,
                     const Matrix& infos) {
    for (auto block = blocks.begin(); block != blocks.end(); ++block) {
      // L(j, j) L(j, j)^H = A(j, j), and L(j+1:, j) = A(j+1:, j) L(j, j)^-H
      const auto& [row, j, tile] = *block;
      const Block head =
          row == j ? *block : Block{j, j, slots->load(l_.block(j, j, row - j, width_))};
      const Matrix diagonal = head.rows(j, tile.columns);
      if (row == j) {
        const Matrix info = infos.row_range(j / width_, 1);
        potrf(worker, diagonal, info);
        fill(worker, diagonal, 0, Part::above);
        worker.copy(info, infos_.row_range(j / width_, 1));
      }
      trsm(worker, tile.row_range(row == j ? diagonal.rows : 0),
           Triangle{diagonal, Part::lower}.h());
      worker.copy(tile, l_.block(row, j, tile.rows, width_));
      for (auto later = block + 1; later != blocks.end(); ++later) {
        update(worker, *later, *block, later->column < row ? head : *block);
      }
      // The host's own work comes while the devices are busy, but after the result's first touch.
      if (row + tile.rows == n_) fill_home(session_, l_.block(j, j + tile.columns, width_, n_), 0);
    }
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
  if (a.members > 1) screen();  // so that no member's fault waits for the earlier members
  for (Index member = 0; member < a.members; ++member) {
    const Scope scope(session);
    const Chunk one{member, 1};
    const Index pivot = StreamedCholesky(session, one(a), one(l)).run();
    session.host().send(&pivot, DType::int64, one(status));
  }
}

}  // namespace einfold::linalg
