// Linear systems and inverses, by LU with partial pivoting on cyclic blocks. A rank has whole
// columns, so the search for a pivot takes no message.
#include "linalg/ranks/columns.h"
#include "linalg/ranks/drivers.h"
#include "linalg/routines.h"

namespace einfold::linalg::spmd {
namespace {

// Each panel of L keeps the row order that its own pivots gave it. Later pivots are applied to the
// matrices that L acts on, and not to L.
class CyclicLu : public Elimination {
 public:
  CyclicLu(Team& team, const Cyclic& a)
      : team_(team),
        a_(a),
        pivots_(team.session().allocate_home(DType::int64, a.whole.rows, 1)),
        log_(team, a.count(), a.width),
        feed_(team, a.whole.dtype, a.whole.rows * a.width),
        pivot_feed_(team, DType::int64, a.width) {
    eliminate(team, a, a.count(), *this);
    log_.check();
  }

  void factor(const Slab& block) final {
    Worker& worker = *block.worker;
    const Matrix pivots = worker.allocate(DType::int64, block.columns.columns);
    const Matrix status = worker.allocate(DType::int32, 1);
    getrf(worker, block.columns.row_range(block.first), pivots, status);
    worker.copy(pivots, pivots_.row_range(block.first, pivots.rows));
    log_.record(worker, status, block.first);
  }

  void deliver(Index panel, Index /*next*/) final {
    top_ = panel * a_.width;
    pivot_feed_.deliver(pivots_.row_range(top_, a_.width), team_.owner(panel));
    feed_.deliver(a_.blocks[panel].row_range(top_), team_.owner(panel));
  }

  // c = L^-1 P c, for one panel
  void apply(const Slab& block) final {
    Worker& worker = *block.worker;
    const Matrix l = feed_.at(worker);
    const Matrix c = block.columns.row_range(top_);
    swap_rows(worker, c, pivot_feed_.at(worker));
    trsm(worker, {l.row_range(0, l.columns), Part::below}, c.row_range(0, l.columns));
    gemm(worker, -1, l.row_range(l.columns), c.row_range(0, l.columns), 1, c.row_range(l.columns));
  }

  void solve(std::span<const Slab> slabs) {
    for (Index panel = 0; panel < a_.count(); ++panel) {
      deliver(panel, 0);
      for (const Slab& slab : slabs) apply(slab);
    }
    for (Index panel = a_.count() - 1; panel >= 0; --panel) {
      const Index top = panel * a_.width;
      feed_.deliver(a_.blocks[panel].row_range(0, top + a_.width), team_.owner(panel));
      for (const auto& [worker, c, first] : slabs) {
        const Matrix u = feed_.at(*worker);
        trsm(*worker, {u.row_range(top), Part::upper}, c.row_range(top, u.columns));
        gemm(*worker, -1, u.row_range(0, top), c.row_range(top, u.columns), 1, c.row_range(0, top));
      }
    }
  }

 private:
  Team& team_;
  const Cyclic& a_;
  Matrix pivots_;  // of this rank's panels; each counts from its panel's first row
  PivotLog log_;
  PanelFeed feed_;
  PanelFeed pivot_feed_;
  Index top_ = 0;  // the first row of the panel in the feeds
};

}  // namespace

void solve(Team& team, const Sharded& a, const Sharded& b, const Sharded& x) {
  const Scope scope(team.session());
  team.session().note("LU over ranks");
  const Index n = a.rows;
  const Cyclic work(team, x.dtype, n, n, panel_width(team, x.dtype, n, n));
  team.move(a, work.whole);
  screen(team, work.whole, Part::full, false);
  screen_right_side(team, b, x.dtype);
  CyclicLu lu(team, work);
  by_slabs(team, b, x, slab_width(team, x, work.width),
           [&](std::span<const Slab> slabs, Index) { lu.solve(slabs); });
}

}  // namespace einfold::linalg::spmd
