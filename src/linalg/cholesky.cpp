// Cholesky. Streamed, it is left-looking over slabs as wide as a device holds, so that each entry
// is loaded and stored once, and only finished columns are read again.
#include <algorithm>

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

// A block column from its diagonal down. It is dense by itself, and so crosses the link as it is.
struct Block {
  Index first;
  Matrix tile;
};

// A(j:, j) -= L(j:, k) L(j, k)^H, where `finished` is L(:, k) from row `top` down.
void update(Worker& worker, const Block& block, const Matrix& finished, Index top) {
  const Index width = block.tile.columns;
  const Matrix rows = finished.row_range(block.first - top, width);
  herk(worker, -1, rows, 1, block.tile.row_range(0, width));
  gemm(worker, -1, finished.row_range(block.first - top + width), rows.h(), 1,
       block.tile.row_range(width));
}

class StreamedCholesky {
 public:
  StreamedCholesky(Session& session, const Matrix& a, const Matrix& l)
      : session_(session), a_(a), l_(l), n_(l.rows) {
    width_ = choose_blocking(session, Dense::potrf, l.dtype, n_, n_).panel;
    if (session.worker().available() / size_of(l.dtype) / n_ >= 8 * best_block) width_ = best_block;
    infos_ = session.host().allocate(DType::int32, ceil_div(n_, width_));
  }

  // Returns the pivot that failed, or 0.
  Index run(const std::function<bool()>& is_finite) {
    std::vector<Index> ends;
    for (Index first = 0; first < n_; first = ends.back()) {
      ends.push_back(factor_slab(session_.worker(std::ssize(ends)), first));
      // The host's own work comes while the devices are busy, and so does its look at older slabs.
      if (first == 0 && !is_finite()) return 0;
      for (Index j = first; j < ends.back(); j += width_) {
        fill_home(session_, l_.block(0, j, j, width_), 0);
      }
      const Index settled = std::ssize(ends) - 1 - session_.worker_count();
      if (const Index pivot = settled < 0 ? 0 : failure_before(ends[settled])) return pivot;
    }
    return failure_before(n_);
  }

 private:
  // Returns the column at which the slab ends.
  Index factor_slab(Worker& worker, Index first) {
    const Scope scope(session_);
    const bool by_rows = l_.is_row_major();
    const Matrix infos = worker.allocate(DType::int32, infos_.rows);
    Slots slots(worker, l_.dtype, first == 0 ? 0 : (n_ - first) * width_, 2, by_rows);
    const Index workspace =
        worker.workspace_bytes(Dense::potrf, l_.dtype, width_, width_) + (worker.available() / 128);
    const Index most_columns =
        ceil_div(n_, session_.worker_count() == 1 ? 1 : 2 * session_.worker_count());
    std::vector<Block> blocks;
    Index end = first;
    do {
      const Matrix home = a_.block(end, end, n_, width_);
      blocks.push_back({end, Slots(worker, l_.dtype, home.elements(), 1, by_rows).load(home)});
      end += home.columns;
    } while (end < n_ && end - first < most_columns &&
             ((n_ - end) * width_ * size_of(l_.dtype)) + workspace < worker.available());

    for (Index k = 0; k < first; k += width_) {
      const Matrix finished = slots.load(l_.block(first, k, n_, width_));
      for (const Block& block : blocks) update(worker, block, finished, first);
    }
    for (auto block = blocks.begin(); block != blocks.end(); ++block) {
      // L(j, j) L(j, j)^H = A(j, j), and L(j+1:, j) = A(j+1:, j) L(j, j)^-H
      const Matrix diagonal = block->tile.row_range(0, block->tile.columns);
      potrf(worker, diagonal, infos.row_range(block->first / width_, 1));
      fill(worker, diagonal, 0, Part::above);
      trsm(worker, block->tile.row_range(diagonal.rows), Triangle{diagonal, Part::lower}.h());
      worker.copy(block->tile, l_.block(block->first, block->first, n_, width_));
      std::for_each(block + 1, blocks.end(),
                    [&](const Block& later) { update(worker, later, block->tile, block->first); });
    }
    worker.copy(infos.row_range(first / width_, std::ssize(blocks)),
                infos_.row_range(first / width_, std::ssize(blocks)));
    return end;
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
  if (a.is_same_view(l)) screen();  // while it is whole
  for (Index member = 0; member < a.members; ++member) {
    const Scope scope(session);
    const Chunk one{member, 1};
    const Index pivot = StreamedCholesky(session, one(a), one(l)).run([&] {
      return !std::isnan(screen().factor(member));
    });
    session.host().send(&pivot, DType::int64, one(status));
  }
}

}  // namespace einfold::linalg
