// Least squares and pseudoinverses over ranks, from the SVD.
#include <algorithm>

#include "linalg/ranks/drivers.h"
#include "linalg/tiles.h"

namespace einfold::linalg::spmd {
namespace {

struct CutSvd {
  CutSvd(Team& team, const Sharded& a, DType dtype, double rcond)
      : u(team.deal_rows(dtype, a.rows, std::min(a.rows, a.columns)).whole),
        vh(team.deal_columns(dtype, u.columns, a.columns).whole),
        values(svd(team, a, dtype, u, vh)) {
    for (const double value : values) {
      const bool counts = value > rcond * values.front();
      kept.push_back(counts ? 1 : 0);
      reciprocals.push_back(counts ? 1 / value : 0);
    }
  }

  Sharded u, vh;
  std::vector<double> values, kept, reciprocals;
};

std::vector<double> squares_of_columns(Team& team, const Dealt& rows) {
  const Matrix columns = rows.own.reshaped(rows.own.rows, 1, rows.own.columns);
  std::vector<double> squares;
  for (const Sizes& sizes : sizes_of(team.session(), columns, columns.dtype)) {
    squares.push_back(sizes.squares);
  }
  team.sum(squares);
  return squares;
}

}  // namespace

// x = V S^+ U^H b, and what is left of b is b - U U^H b.
Fit lstsq(Team& team, const Sharded& a, const Sharded& b, double rcond, const Sharded& x) {
  Session& session = team.session();
  const Scope scope(session);
  screen_right_side(team, b, x.dtype);
  const CutSvd cut(team, a, x.dtype, rcond);
  const Dealt left = team.deal_rows(x.dtype, b.rows, b.columns);
  const Sharded projected = team.deal_rows(x.dtype, cut.u.columns, b.columns).whole;
  team.move(b, left.whole);
  multiply(team, 1, cut.u.h(), left.whole, 0, projected);
  weigh_patch_rows(session, projected, cut.kept);
  multiply(team, -1, cut.u, projected, 1, left.whole);
  weigh_patch_rows(session, projected, cut.reciprocals);
  multiply(team, 1, cut.vh.h(), projected, 0, x);
  return {squares_of_columns(team, left), std::ranges::count(cut.kept, 1), cut.values};
}

// x = V S^+ U^H
void pinv(Team& team, const Sharded& a, double rcond, const Sharded& x) {
  const Scope scope(team.session());
  const CutSvd cut(team, a, x.dtype, rcond);
  weigh_patch_rows(team.session(), cut.vh, cut.reciprocals);
  multiply(team, 1, cut.vh.h(), cut.u.h(), 0, x);
}

}  // namespace einfold::linalg::spmd
