// Least squares and pseudoinverses, from the SVD. In single precision its rounding errors would
// grow with the rows, and hide singular values that the data has. So it is in double, as NumPy's
// is.
#include <algorithm>

#include "base/log.h"
#include "linalg/cutoff.h"
#include "linalg/drivers.h"
#include "linalg/residence.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// The SVD of the matrix times its scale factors.
struct ScaledSvd {
  ScaledSvd(const Residence& residence, Input a, DType dtype, const Tolerance& tolerance,
            const Matrix& status) {
    a.keeps_noise = tolerance.of_largest <= epsilon_of(dtype) / 2;
    a.stays_scaled = true;
    const Index members = a.matrix.members();
    const Index k = std::min(a.matrix.rows(), a.matrix.columns());
    u = residence.allocate(dtype, a.matrix.rows(), k, members);
    vh = residence.allocate(dtype, k, a.matrix.columns(), members);
    const Matrix s = residence.near().allocate(real_type_of(dtype), k, 1, members);
    if (residence.only != nullptr) {
      svd_in_core(*residence.only, a, {dtype, u, s, vh, status});
    } else {
      svd(residence.session(), a, {dtype, u, s, vh, status});
    }
    values = residence.near().fetch<double>(s, DType::float64);
  }

  Cutoff cut(const Residence& residence, const Tolerance& tolerance) const {
    const Matrix square = u.rows() < vh.columns() ? u.t() : vh;
    Cutoff cutoff(values, vh.rows(), vh.members(), tolerance,
                  noise_squares(residence.near(), square, values, tolerance));
    if (tolerance.arithmetic == DType::float32) {
      residence.session().note("single precision");
      if (!residence.session().dry() && std::ranges::count(cutoff.kept, 0) > 0) {
        warn(
            "the budgets hold only single precision, which may have dropped singular values that "
            "the matrix has. Use a budget twice as large.");
      }
    }
    return cutoff;
  }

  Matrix u, vh;
  std::vector<double> values;
};

// Multiplies each member of `home` by over.factor() / under.factor().
void rescale(Session& session, const Matrix& home, const Input& over, const Input& under) {
  for (Index member = 0; member < (session.dry() ? 1 : home.members()); ++member) {
    if (over.factor(member) == under.factor(member) && !session.dry()) continue;
    for (const double step : split_ratio(over.factor(member), under.factor(member))) {
      scale_home(session, home.member_range(member), step);
    }
  }
}

void at_best_site(Session& session, const Input& a,
                  const std::function<void(const Residence&, const Chunk&)>& body) {
  in_core_or_streamed(
      session, a,
      [&](Worker& worker, const Chunk& chunk) { body({session.alone(), &worker}, chunk); },
      [&](const Chunk& one) { body({session.team_of(a.matrix), nullptr}, one); });
}

}  // namespace

// x = V S^+ U^H b, and the residual is b - U U^H b.
void lstsq(Session& session, const Input& a, const Input& b, const Tolerance& tolerance,
           const LstsqResults& results) {
  const DType dtype = tolerance.work_type(results.x.dtype);
  const Index columns = b.matrix.columns();
  at_best_site(session, a, [&](const Residence& residence, const Chunk& chunk) {
    const Input own_a = a.of(chunk);
    const Input own_b = b.of(chunk);
    ScaledSvd svd(residence, own_a, dtype, tolerance, chunk(results.status));
    const Index members = own_a.matrix.members();
    const Index k = svd.u.columns();
    const Cutoff cutoff = svd.cut(residence, tolerance);
    const Matrix left = residence.allocate(dtype, b.matrix.rows(), columns, members);
    const Matrix projected = residence.allocate(dtype, k, columns, members);
    residence.near().copy(own_b.matrix, left);
    rescale(session, left, own_b, left);
    residence.product(1, svd.u.h(), left, 0, projected);
    weigh_rows(residence.near(), projected, cutoff.kept);
    residence.product(-1, svd.u, projected, 1, left);
    weigh_rows(residence.near(), projected, cutoff.reciprocals);
    rescale(session, projected, own_a, own_b);
    residence.product(1, svd.vh.h(), projected, 0, chunk(results.x));

    std::vector<double> squares(columns * members);
    for (const Matrix& patch : patches_of(left)) {
      const Matrix apart = patch.reshaped(patch.rows(), 1, patch.columns() * members);
      for (Index j = patch.column(); const Sizes& sizes : sizes_of(session, apart, dtype)) {
        const double factor = own_b.factor(j / columns);
        squares[j++] = sizes.squares / factor / factor;
      }
    }
    residence.team.sum(squares);
    for (Index i = 0; i < std::ssize(svd.values); ++i) svd.values[i] /= own_a.factor(i / k);
    residence.near().send(squares.data(), DType::float64, chunk(results.residuals));
    residence.near().send(cutoff.ranks.data(), DType::int64, chunk(results.rank));
    residence.near().send(svd.values.data(), DType::float64, chunk(results.s));
  });
}

// x = V S^+ U^H
void pinv(Session& session, const Input& a, const Tolerance& tolerance, const Matrix& x,
          const Matrix& status) {
  at_best_site(session, a, [&](const Residence& residence, const Chunk& chunk) {
    const ScaledSvd svd(residence, a.of(chunk), tolerance.work_type(x.dtype), tolerance,
                        chunk(status));
    const Cutoff cutoff = svd.cut(residence, tolerance);
    weigh_rows(residence.near(), svd.vh, cutoff.reciprocals);
    rescale(session, svd.vh, a.of(chunk), svd.vh);
    residence.product(1, svd.vh.h(), svd.u.h(), 0, chunk(x));
  });
}

}  // namespace einfold::linalg
