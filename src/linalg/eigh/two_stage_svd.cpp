#include "linalg/eigh/two_stage_svd.h"

#include <algorithm>

#include "linalg/eigh/tridiagonal.h"
#include "linalg/qr.h"
#include "linalg/residence.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Ranks make and use vectors in slabs of whole columns, so they keep them so.
Matrix room_for_vectors(const Residence& residence, DType dtype, Index length, Index count) {
  Team& team = residence.team;
  return team.is_alone() ? residence.allocate(dtype, length, count)
                         : team.deal_rows(dtype, count, length, team.size(), true).t();
}

struct Spectrum {
  std::vector<double> values;  // all of them, still multiplied by the scale factor
  Index vectors = 0;           // how many were made
};

Spectrum decompose_square(const Residence& residence, const Input& a, DType dtype, const Matrix& u,
                          const Matrix& vh, const SvdRange& range) {
  using namespace two_stage;
  const DeviceId device =
      residence.only != nullptr ? residence.only->id() : a.matrix.storage.device;
  const Plan plan = make_plan(residence.team, a.matrix.rows(), dtype, device, u, 2);
  const int stages = u.empty() ? 0 : 2;
  const std::array sides{make_room_for_reflectors(plan, load_of(a), stages, 0),
                         make_room_for_reflectors(plan, load_of(a.with(a.matrix.h())), stages, 1)};
  MergeTree tree = agreed_tree(plan, condense(plan, sides), !u.empty());
  Index count = u.columns();
  if (range.needed && !residence.session().dry())
    count = std::min(count, range.needed(tree.values));
  for (int side = 0; side < plan.sides && !u.empty(); ++side) {
    make_vectors(plan, tree.of_side(plan, side), sides[side], range.first, side == 0 ? u : vh.h(),
                 count);
  }
  return {std::move(tree.values), count};
}

Spectrum decompose(const Residence& residence, Input a, DType dtype, const Matrix& u,
                   const Matrix& vh, const SvdRange& range) {
  const Scope scope(residence.session());
  const Index n = a.matrix.columns();
  if (a.matrix.rows() == n)
    return n == 0 ? Spectrum{} : decompose_square(residence, a, dtype, u, vh, range);

  // A = Q R and R = U_R S V^H give U = Q U_R. A square U ends with Q's other columns.
  a.stays_scaled = true;  // R might overflow
  const bool is_fused = !residence.team.is_alone() && !u.empty();
  const Index inner = std::max(u.columns(), n);
  const Matrix r = residence.allocate(dtype, is_fused ? n : inner, n);
  Spectrum found;
  const auto decompose_r = [&] {
    const Matrix mixing = room_for_vectors(residence, dtype, n, u.empty() ? 0 : vh.rows());
    found = decompose(residence, a.with_result(r.row_range(0, n)), dtype, mixing, vh, range);
    return mixing;
  };
  if (is_fused) {
    mixed_qr_over_ranks(a, u, r, decompose_r);
    return found;
  }
  const Matrix q = residence.allocate(dtype, a.matrix.rows(), u.empty() ? 0 : inner);
  residence.factor_qr(a, q, r);
  const Matrix mixing = decompose_r();
  if (u.empty()) return found;
  // A streamed product's tiles follow from its shape, which must be that of the dry run.
  const Index count = residence.only != nullptr ? found.vectors : mixing.columns();
  residence.product(1, q.column_range(0, n), mixing.column_range(0, count), 0,
                    u.column_range(0, count));
  residence.worker().copy(q.column_range(n), u.column_range(n));
  return found;
}

// A single rank decomposes the stack of triangles if that is small, or a small part of the work.
void svd_by_tsqr(Session& session, const Input& a, const SvdResults& results) {
  constexpr Index brief_order = 2048;
  const Index n = a.matrix.columns();
  const bool suits_one_rank =
      n <= brief_order || a.matrix.rows() >= 16 * n * session.team_of(a.matrix).size();
  const auto alone = [&](const Input& local, std::span<const Matrix> found) {
    session.host().copy(results.status, found[3]);
    svd(session, local, {results.dtype, found[0], found[1], found[2], found[3]});
  };
  reduce_over_ranks(a, results.dtype, results.u, results.s,
                    [&](const Input& stack, const Matrix& z) {
                      const auto& [dtype, u, s, vh, status] = results;
                      if (suits_one_rank)
                        return on_first_rank(stack, std::array{z, s, vh, status}, alone);
                      streamed_svd(session, stack, {dtype, z, s, vh, status}, {});
                    });
}

}  // namespace

void cut_from_whole_svd(const Residence& residence, const Matrix& a, const SvdResults& results,
                        Index first, const std::function<void(const SvdResults&)>& route) {
  const auto& [dtype, u, s, vh, status] = results;
  const Index n = a.columns();
  if (s.rows() == n && (u.empty() || vh.rows() == n)) return route(results);
  const Scope scope(residence.session());
  SvdResults whole = results;
  whole.s = residence.near().allocate(s.dtype, n, 1, a.members());
  if (!u.empty()) {
    whole.u = residence.allocate(dtype, a.rows(), n, a.members());
    whole.vh = residence.allocate(dtype, n, n, a.members());
  }
  route(whole);
  residence.near().copy(whole.s.row_range(first, s.rows()), s);
  if (u.empty()) return;
  residence.near().copy(whole.u.column_range(first, u.columns()), u);
  residence.near().copy(whole.vh.row_range(first, vh.rows()), vh);
}

void streamed_svd(Session& session, const Input& a, const SvdResults& results,
                  const SvdRange& range) {
  const auto& [dtype, u, s, vh, status] = results;
  if (a.matrix.rows() < a.matrix.columns()) {
    return streamed_svd(session, a.with(a.matrix.t()), {dtype, vh.t(), s, u.t(), status}, range);
  }
  const Residence residence{session.team_of(a.matrix), nullptr};
  if (suits_tsqr_over_ranks(a.matrix, u)) {
    return cut_from_whole_svd(residence, a.matrix, results, range.first,
                              [&](const SvdResults& whole) { svd_by_tsqr(session, a, whole); });
  }
  session.note("two-stage SVD");
  std::vector<double> values = decompose(residence, a, dtype, u, vh, range).values;
  for (double& value : values) value /= a.stays_scaled ? 1 : a.factor();
  session.worker().send(values.data() + range.first, DType::float64, s);
}

bool holds_two_stage_svd(const Worker& worker, const Input& a, const SvdResults& results) {
  const Index m = a.matrix.rows();
  const Index n = a.matrix.columns();
  const Index columns = (results.u.empty() ? 3 * n / 2 : 3 * n) + (m > n ? m + (2 * n) : 0);
  return a.matrix.members() == 1 && worker.available() / size_of(results.dtype) / n >= columns;
}

void two_stage_svd(Worker& worker, const Input& a, const SvdResults& results,
                   const SvdRange& range) {
  worker.session().note("two-stage SVD");
  const Spectrum found = decompose({worker.session().alone(), &worker}, a, results.dtype, results.u,
                                   results.vh, range);
  worker.send(found.values.data() + range.first, DType::float64, results.s);
  const std::int32_t succeeded = 0;
  worker.send(&succeeded, DType::int32, results.status);
}

}  // namespace einfold::linalg
