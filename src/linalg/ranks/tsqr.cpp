// QR of a tall matrix. Each rank factors its block of rows, A_i = Q_i R_i, and the triangles are
// merged in pairs up a tree: [R_1; R_2] = Z R. Going back down, the product of the Zs gives each
// rank a square M_i, and Q_i M_i is that rank's block of Q.
#include <ranges>

#include "linalg/drivers.h"
#include "linalg/ranks/drivers.h"
#include "linalg/tiles.h"

namespace einfold::linalg::spmd {
namespace {

class TreeQr : public FactoredQr {
 public:
  TreeQr(Team& team, const Sharded& a, DType dtype, bool keeps_q)
      : team_(team),
        session_(team.session()),
        dtype_(dtype),
        n_(a.columns),
        q_(team.deal_rows(dtype, a.rows, keeps_q ? n_ : 0)) {
    session_.note("TSQR over ranks");
    const Matrix triangle = session_.allocate_home(dtype, n_, n_);
    {
      const Scope scope(session_);
      const Distributed rows = team.deal_rows(dtype, a.rows, n_);
      team.move(a, rows.whole);
      scaled = screen(team, rows.whole, Part::full, true);
      linalg::qr(session_, rows.own, q_.own, triangle);
    }
    for (int step = 1; step < team.size(); step *= 2) {
      const Index rows = is_parent(step) ? 2 * n_ : 0;
      levels_.push_back({step, session_.allocate_home(dtype, rows, q_.own.columns)});
      const Scope scope(session_);
      const Matrix stack = session_.allocate_home(dtype, rows, n_);
      team.move(at_children(step, triangle), at_parents(step, stack.row_range(n_)));
      if (!is_parent(step)) continue;
      session_.host().copy(triangle, stack.row_range(0, n_));
      linalg::qr(session_, stack, levels_.back().z, triangle);
    }
    r = at_root(triangle);
  }

  void form(const Sharded& top, const Sharded& q) override {
    const Scope scope(session_);
    const Matrix mixing = session_.allocate_home(dtype_, n_, n_);
    if (top.empty()) {
      fill_home(session_, mixing, 0);
      fill_home(session_, mixing.diagonal(), 1);
    } else {
      team_.move(top, at_root(mixing));
    }
    for (const Level& level : std::views::reverse(levels_)) {
      const Scope step(session_);
      const Matrix both = session_.allocate_home(dtype_, level.z.rows, n_);
      if (is_parent(level.step)) {
        linalg::multiply(session_, 1, level.z, mixing, 0, both);
        session_.host().copy(both.row_range(0, n_), mixing);
      }
      team_.move(at_parents(level.step, both.row_range(n_)), at_children(level.step, mixing));
    }
    const Distributed product = team_.deal_rows(dtype_, q.rows, n_);
    linalg::multiply(session_, 1, q_.own, mixing, 0, product.own);
    team_.move(product.whole, q);
  }

 private:
  // A parent's child is `step` ranks after it.
  struct Level {
    int step;
    Matrix z;
  };

  bool is_parent(int step) const {
    return team_.rank() % (2 * step) == 0 && team_.rank() + step < team_.size();
  }

  // `square` as block `position` of a stack of squares. A parent and its child use the same block.
  Sharded in_stack(bool has_one, Index position, const Matrix& square) const {
    Sharded stack{dtype_, team_.size() * n_, n_};
    if (has_one) stack.add_patch(position * n_, 0, square);
    return stack;
  }
  Sharded at_parents(int step, const Matrix& square) const {
    return in_stack(is_parent(step), team_.rank() + step, square);
  }
  Sharded at_children(int step, const Matrix& square) const {
    return in_stack(team_.rank() % (2 * step) == step, team_.rank(), square);
  }
  Sharded at_root(const Matrix& square) const {
    return in_stack(team_.rank() == 0, 0, square).row_range(0, n_);
  }

  Team& team_;
  Session& session_;
  DType dtype_;
  Index n_;
  Distributed q_;
  std::vector<Level> levels_;
};

}  // namespace

std::unique_ptr<FactoredQr> factor_tsqr(Team& team, const Sharded& a, DType dtype, bool keeps_q) {
  return std::make_unique<TreeQr>(team, a, dtype, keeps_q);
}

}  // namespace einfold::linalg::spmd
