// Householder QR of a matrix that no worker holds.
#include <algorithm>

#include "linalg/elimination.h"
#include "linalg/qr.h"
#include "linalg/routines.h"

namespace einfold::linalg {
namespace {

class BlockedQr : public Elimination {
 public:
  // A single process stores R as it goes. Ranks keep it, for store_r().
  BlockedQr(Session& session, const Input& a, DType dtype, const Matrix& q, const Matrix& r,
            Blocks blocks)
      : Elimination(session, a, dtype, Dense::geqrf, blocks),
        m_(a.matrix.rows()),
        count_(std::min(m_, a.matrix.columns())),
        reflectors_(dealt_),
        r_(r) {
    const Index n = a.matrix.columns();
    note("Householder QR");
    if (streams()) {
      // Q may overwrite the reflectors: slabs are formed last to first, and use no later ones.
      const bool in_q = !q.empty() && q.is_column_major();
      reflectors_ = in_q ? q.at(0, 0) : session.allocate_home(dtype_, m_, count_);
    } else if (!team_.is_alone()) {
      r_ = team_.deal_blocks(dtype_, count_, n, block_, BlockRows::diagonal_square, grid_);
    }
    choose_widths(std::max(n, q.columns()));
    triangles_ = session.allocate_home(dtype_, std::min(panel_, count_), count_);
    eliminate();
  }

  void store_r(const Matrix& r) {
    if (!team_.is_alone()) {
      Shards upper{.patches = patches_of(r_), .patch_columns = block_};
      for (const Matrix& block : patches_of(reflectors_))
        upper.patches.push_back(block.row_range(0, std::min(block.column(), count_)));
      team_.move(team_.sharded(dtype_, count_, r.columns(), upper), r.row_range(0, count_));
    }
    fill_home(session_, r.column_range(0, count_), 0, Part::below);
  }

  // q = Q times the identity, in whose corner ranks may put `mixing`.
  void form(const Matrix& q, const Matrix& mixing = {}) {
    if (q.empty()) return;
    SlabPlan plan = slabs_for(q);
    plan.is_backward = true;
    plan.from_identity = true;
    by_slabs(team_, mixing, q, plan, [&](std::span<const Slab> slabs, Index end) {
      open_feeds(slabs, 0);
      const Index panels = ceil_div(mixing.empty() ? std::min(end, count_) : count_, panel_);
      session_.repeat(panels, [&](Index step) {
        const Index k = (panels - 1 - step) * panel_;
        deliver(k, 0, slabs);
        // Column j of the identity is unchanged by the reflectors after number j.
        for (const auto& [worker, c] : slabs) {
          const Index skipped = mixing.empty() ? std::max<Index>(k - c.column(), 0) : 0;
          reflect(*worker, c.column_range(skipped), false);
        }
      });
    });
  }

 private:
  void open_feeds(std::span<const Slab> slabs, Index /*first*/) final {
    const Index width = triangles_.rows();
    for_v_.emplace(team_, slabs, dtype_, m_ * width);
    for_t_.emplace(team_, slabs, dtype_, width * width);
  }

  void deliver(Index column, Index /*next*/, std::span<const Slab> /*slabs*/) final {
    const Index width = std::min(panel_, count_ - column);
    for_v_->deliver(reflectors_.block(column, column, m_, width), column / block_, factored_);
    for_t_->deliver(triangles_.block(0, column, width, width), column / block_);
  }

  void apply(const Slab& slab) final { reflect(*slab.worker, slab.matrix, true); }

  // c = Q c, or Q^H c, for the Q of one panel
  void reflect(Worker& worker, const Matrix& c, bool adjoint) {
    if (c.empty()) return;
    const Matrix v = for_v_->at(worker);
    const Matrix t = for_t_->at(worker);
    larfb(worker, v, adjoint ? t.h() : t, c.row_range(v.row()));
  }

  void factor(Index j, const Slab& block) final {
    if (block.worker == nullptr) return;
    Worker& worker = *block.worker;
    const Matrix active = block.matrix.row_range(j);
    const Index found = std::min(active.rows(), active.columns());
    const Matrix tau = worker.allocate(dtype_, found);
    geqrf(worker, active, tau);
    a_.restore(worker, block.matrix.row_range(0, j));
    a_.restore(worker, active, Part::upper);
    const Index top = team_.is_alone() ? 0 : j;
    const Matrix upper = block.matrix.row_range(top, j + found - top);
    worker.copy(upper, own(r_.block(top, j, upper.rows(), block_)));
    for (Index k = 0; k < found; k += panel_) {
      const Scope scope(session_);
      const Matrix v = active.block(k, k, m_, std::min(panel_, found - k));
      const Matrix t = worker.allocate(dtype_, v.columns(), v.columns());
      larft(worker, v, tau.row_range(k, panel_), t);
      worker.copy(t, triangles_.block(0, j + k, t.rows(), t.rows()));
    }
    const Index kept = team_.is_alone() ? found : block_;
    worker.copy(block.matrix.column_range(0, kept), own(reflectors_.column_range(j, kept)));
  }

  Index m_;
  Index count_;
  Matrix reflectors_;  // ranks keep R here too, above the blocks' diagonal squares
  Matrix r_;           // the result itself, or on ranks only those squares
  Matrix triangles_;   // the T of this rank's panels, side by side
  std::optional<Feed> for_v_, for_t_;
};

}  // namespace

void streamed_qr(Session& session, const Input& a, const Matrix& q, const Matrix& r) {
  with_best_blocks(session, a.matrix, [&](Blocks blocks) {
    BlockedQr blocked(session, a, r.dtype, q, r, blocks);
    blocked.store_r(r);
    blocked.form(q);
  });
}

void mixed_qr_over_ranks(const Input& a, const Matrix& q, const Matrix& r,
                         const std::function<Matrix()>& mixing) {
  BlockedQr blocked(a.matrix.shards->team->session(), a, r.dtype, q, r, Blocks::on_ranks);
  blocked.store_r(r);
  blocked.form(q, mixing());
}

}  // namespace einfold::linalg
