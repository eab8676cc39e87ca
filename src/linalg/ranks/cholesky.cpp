// Cholesky on cyclic blocks of the lower triangle.
#include "linalg/ranks/columns.h"
#include "linalg/ranks/drivers.h"
#include "linalg/routines.h"

namespace einfold::linalg::spmd {
namespace {

class CyclicCholesky : public Elimination {
 public:
  CyclicCholesky(Team& team, const Cyclic& a)
      : team_(team),
        a_(a),
        log_(team, a.count(), a.width),
        feed_(team, a.whole.dtype, a.whole.rows * a.width) {}

  void run() {
    eliminate(team_, a_, a_.count(), *this);
    log_.check();
  }

  // L(j, j) L(j, j)^H = A(j, j), and L(j+1:, j) = A(j+1:, j) L(j, j)^-H
  void factor(const Slab& block) override {
    Worker& worker = *block.worker;
    const Matrix diagonal = block.columns.row_range(0, block.columns.columns);
    const Matrix status = worker.allocate(DType::int32, 1);
    potrf(worker, diagonal, status);
    fill(worker, diagonal, 0, Part::above);
    trsm(worker, block.columns.row_range(diagonal.rows), Triangle{diagonal, Part::lower}.h());
    log_.record(worker, status, block.first);
  }

  void deliver(Index panel, Index next) override {
    top_ = next;
    feed_.deliver(a_.blocks[panel].row_range(next - (panel * a_.width)), team_.owner(panel));
  }

  // A(j:, j) -= L(j:, k) L(j, k)^H
  void apply(const Slab& block) override {
    Worker& worker = *block.worker;
    const Index width = block.columns.columns;
    const Matrix finished = feed_.at(worker).row_range(block.first - top_);
    herk(worker, -1, finished.row_range(0, width), 1, block.columns.row_range(0, width));
    gemm(worker, -1, finished.row_range(width), finished.row_range(0, width).h(), 1,
         block.columns.row_range(width));
  }

 private:
  Team& team_;
  const Cyclic& a_;
  PivotLog log_;
  PanelFeed feed_;
  Index top_ = 0;  // the first row of the panel in the feed
};

}  // namespace

void cholesky(Team& team, const Sharded& a, const Sharded& l) {
  Session& session = team.session();
  const Scope scope(session);
  session.note("Cholesky over ranks");
  const Index n = a.rows;
  const Cyclic work(team, l.dtype, n, n, panel_width(team, l.dtype, n, n), true);
  team.move(a, work.whole);
  screen(team, work.whole, Part::lower, false);
  {
    const Scope feeds(session);
    CyclicCholesky(team, work).run();
  }
  team.move(work.whole, l);
  for (Index j = 0; j < n; j += work.width) fill_patches(session, l.block(0, j, j, work.width), 0);
}

}  // namespace einfold::linalg::spmd
