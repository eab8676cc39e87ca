// The SVD over ranks: A = Q R and R = U_R S V^H give U = Q U_R. A square matrix is decomposed as in
// linalg/eigh/svd_by_eigh.h.
#include "einfold/linalg.h"
#include "linalg/drivers.h"
#include "linalg/ranks/drivers.h"

namespace einfold::linalg::spmd {
namespace {

// A single rank decomposes a tall matrix's R if R is small, or a small part of the total work.
bool suits_one_rank(const Team& team, const Sharded& a) {
  constexpr Index brief_order = 2048;
  return is_tall(team, a) && (a.columns <= brief_order || a.rows >= 16 * a.columns * team.size());
}

std::vector<double> svd_on_one_rank(Team& team, const Sharded& a, DType dtype, const Sharded& u,
                                    const Sharded& vh) {
  Session& session = team.session();
  const Scope scope(session);
  const Index n = a.columns;
  const auto on_first = [&](Index columns) {
    Distributed square{{dtype, n, columns},
                       session.allocate_home(dtype, team.rank() == 0 && columns > 0 ? n : 0,
                                             team.rank() == 0 ? columns : 0)};
    square.whole.add_patch(0, 0, square.own);
    return square;
  };
  const Distributed work = on_first(n);
  const Distributed left = on_first(u.columns);
  const Distributed right = on_first(u.columns);
  team.move(a, work.whole);
  std::vector<double> values(n);
  Index code = 0;
  if (team.rank() == 0) {
    const Matrix s = session.allocate_home(real_type_of(dtype), n, 1);
    const Matrix status = session.host().allocate(DType::int32, 1);
    session.host().send(&code, DType::int64, status);
    linalg::svd(session, work.own, {dtype, left.own, s, right.own, status});
    values = session.host().fetch<double>(s, DType::float64);
    code = session.host().fetch<Index>(status, DType::int64).front();
  }
  if (team.largest(code == 0 ? 0 : 1) != 0) throw Failure(EINFOLD_NOT_CONVERGED);
  team.broadcast(values, 0);
  team.move(left.whole, u);
  team.move(right.whole, vh);
  return values;
}

// The lowest eigenvalues of [0 A^H; A 0] are minus the singular values, with the vectors (v, -u).
std::vector<double> svd_of_square(Team& team, const Sharded& a, DType dtype, const Sharded& u,
                                  const Sharded& vh) {
  const Scope scope(team.session());
  team.session().note("SVD by eigh");
  const Index n = a.columns;
  const Sharded pairs = team.deal_columns(dtype, 2 * n, u.columns).whole;
  const auto load = [&](const Sharded& lower) {
    fill_patches(team.session(), lower, 0);
    team.move(a, lower.block(n, 0, n, n));
  };
  std::vector<double> values = eigh(team, 2 * n, dtype, load, 0, pairs);
  values.resize(n);
  for (double& value : values) value = value < 0 ? -value : 0;
  if (u.empty()) return values;
  orthonormalize(team, pairs.row_range(0, n).conj(), 1, vh.t());
  orthonormalize(team, pairs.row_range(n), -1, u);
  return values;
}

}  // namespace

std::vector<double> svd(Team& team, const Sharded& a, DType dtype, const Sharded& u,
                        const Sharded& vh) {
  if (a.rows < a.columns) return svd(team, a.t(), dtype, vh.t(), u.t());
  if (a.rows == a.columns) return svd_of_square(team, a, dtype, u, vh);
  const Scope scope(team.session());
  const std::unique_ptr<FactoredQr> factored = factor_qr(team, a, dtype, u.columns);
  const Sharded mixing = team.deal_columns(dtype, a.columns, u.empty() ? 0 : a.columns).whole;
  std::vector<double> values = (suits_one_rank(team, a) ? svd_on_one_rank : svd_of_square)(
      team, factored->r, dtype, mixing, vh);
  if (!u.empty()) factored->form(mixing, u);
  for (double& value : values) value /= factored->scaled;
  return values;
}

}  // namespace einfold::linalg::spmd
