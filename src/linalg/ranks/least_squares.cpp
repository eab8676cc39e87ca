// Least squares and pseudoinverses over ranks, from the SVD.
#include <algorithm>
#include <cmath>

#include "einfold/linalg.h"
#include "linalg/cutoff.h"
#include "linalg/input.h"
#include "linalg/ranks/drivers.h"
#include "linalg/tiles.h"

namespace einfold::linalg::spmd {
namespace {

struct CutSvd {
  CutSvd(Team& team, const Sharded& a, DType dtype, const Tolerance& tolerance)
      : u(team.deal_rows(dtype, a.rows, std::min(a.rows, a.columns)).whole),
        vh(team.deal_columns(dtype, u.columns, a.columns).whole),
        values(svd(team, a, dtype, u, vh)),
        factor(factor_for(values.empty() ? 0 : values.front(), dtype)),
        cutoff(scaled_values(), u.columns, 1, tolerance, squares_of_noise(team, tolerance)) {
    if (std::isnan(factor)) throw Failure(EINFOLD_NOT_CONVERGED);  // the largest has overflowed
  }

  std::vector<double> scaled_values() const {
    std::vector<double> scaled = values;
    for (double& value : scaled) value *= factor;
    return scaled;
  }

  std::vector<double> squares_of_noise(Team& team, const Tolerance& tolerance) const {
    const Sharded square = u.rows < vh.columns ? u.t() : vh;
    const Matrix own = square.patches.empty() ? Matrix{} : square.patches.front().matrix;
    std::vector<double> squares =
        noise_squares(team.session().host(), own, scaled_values(), tolerance);
    if (tolerance.of_columns > 0) team.sum(squares);
    return squares;
  }

  // Divides each row by its singular value, and by `rows_factor`, the scale that the rows carry.
  void divide_rows(Session& session, const Sharded& rows, double rows_factor) const {
    weigh_patch_rows(session, rows, cutoff.reciprocals);
    for (const double step : split_ratio(factor, rows_factor)) scale_patches(session, rows, step);
  }

  Sharded u, vh;
  std::vector<double> values;
  double factor;
  Cutoff cutoff;
};

std::vector<double> squares_of_columns(Team& team, const Distributed& rows, double factor) {
  const Matrix columns = rows.own.reshaped(rows.own.rows, 1, rows.own.columns);
  std::vector<double> squares;
  for (const Sizes& sizes : sizes_of(team.session(), columns, columns.dtype)) {
    squares.push_back(sizes.squares / factor / factor);
  }
  team.sum(squares);
  return squares;
}

}  // namespace

// x = V S^+ U^H b, and the residual is b - U U^H b.
Fit lstsq(Team& team, const Sharded& a, const Sharded& b, const Tolerance& tolerance,
          const Sharded& x) {
  Session& session = team.session();
  const Scope scope(session);
  screen_right_side(team, b, x.dtype);
  const DType dtype = tolerance.work_type(x.dtype);
  const CutSvd cut(team, a, dtype, tolerance);
  const Distributed left = team.deal_rows(dtype, b.rows, b.columns);
  const Sharded projected = team.deal_rows(dtype, cut.u.columns, b.columns).whole;
  team.move(b, left.whole);
  const double b_factor = screen(team, left.whole, Part::full, true);
  multiply(team, 1, cut.u.h(), left.whole, 0, projected);
  weigh_patch_rows(session, projected, cut.cutoff.kept);
  multiply(team, -1, cut.u, projected, 1, left.whole);
  cut.divide_rows(session, projected, b_factor);
  multiply(team, 1, cut.vh.h(), projected, 0, x);
  return {squares_of_columns(team, left, b_factor), cut.cutoff.ranks.front(), cut.values};
}

// x = V S^+ U^H
void pinv(Team& team, const Sharded& a, const Tolerance& tolerance, const Sharded& x) {
  const Scope scope(team.session());
  const CutSvd cut(team, a, tolerance.work_type(x.dtype), tolerance);
  cut.divide_rows(team.session(), cut.vh, 1);
  multiply(team, 1, cut.vh.h(), cut.u.h(), 0, x);
}

}  // namespace einfold::linalg::spmd
