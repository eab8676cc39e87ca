#include "linalg/eigh/svd_by_eigh.h"

#include <algorithm>

#include "linalg/eigh/two_stage.h"
#include "linalg/qr.h"
#include "linalg/residence.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// [0 A^H; A 0], whose lowest eigenvalues are minus the largest singular values.
Hermitian augmented(const Residence& residence, const Input& a, DType dtype) {
  const Index n = a.matrix.rows();
  const auto load = [=](Worker& worker, Index first, const Matrix& block) {
    block.is_sharded() ? fill_home(worker.session(), block, 0) : fill(worker, block, 0);
    if (first >= n) return;
    const Matrix part = block.block(n - first, 0, n, n - first);
    a.with(a.matrix.column_range(first, part.columns())).load(worker, part);
  };
  const DeviceId device =
      residence.only != nullptr ? residence.only->id() : a.matrix.storage.device;
  return {2 * n, dtype, device, load, &residence.team};
}

// Ranks make and use vectors in slabs of whole columns, so they keep them so.
Matrix room_for_vectors(const Residence& residence, DType dtype, Index length, Index count) {
  Team& team = residence.team;
  return team.is_alone() ? residence.allocate(dtype, length, count)
                         : team.deal_rows(dtype, count, length, team.size(), true).t();
}

// The Q of a square matrix. Returns the diagonal of its R, which is real.
std::vector<double> orthonormalize(const Residence& residence, const Matrix& a, const Matrix& q) {
  if (!residence.team.is_alone()) return orthonormalize_over_ranks(a, q);
  const Scope scope(residence.session());
  const Matrix r = residence.allocate(a.dtype, a.rows(), a.columns());
  residence.factor_qr(a, q, r);
  std::vector<double> values(a.rows());
  std::ranges::transform(residence.worker().fetch<Scalar>(r.diagonal(), DType::complex128),
                         values.begin(), [](Scalar x) { return x.real(); });
  return values;
}

// The halves of eigenvectors i and j are orthogonal only to eps / (sigma_i + sigma_j), and not at
// all in a null space. A QR of each half, from the largest sigma down, restores orthogonality:
// column j moves by at most eps / sigma_j, so U S V^H moves by eps.
void split_vectors(const Residence& residence, const Matrix& pairs, const Matrix& u,
                   const Matrix& vh) {
  const Index n = pairs.columns();
  std::vector<double> signs(n, -1);  // the eigenvectors are (v, -u)
  for (const auto& [half, q] :
       {std::pair(pairs.row_range(0, n).conj(), vh.t()), std::pair(pairs.row_range(n), u)}) {
    const std::vector<double> diagonal = orthonormalize(residence, half, q);
    for (Index j = 0; j < n; ++j) signs[j] *= diagonal[j] < 0 ? -1 : 1;
  }
  weigh_rows(residence.worker(), u.t(), signs);
}

// Returns the singular values, which are still multiplied by the scale factor of `a`.
std::vector<double> decompose(const Residence& residence, Input a, DType dtype, const Matrix& u,
                              const Matrix& vh) {
  const Scope scope(residence.session());
  const Index n = a.matrix.columns();
  if (a.matrix.rows() > n) {
    a.stays_scaled = true;  // R might overflow
    // A = Q R and R = U_R S V^H give U = Q U_R. A square U ends with Q's other columns.
    const bool is_fused = !residence.team.is_alone() && !u.empty();
    const Matrix r = residence.allocate(dtype, is_fused ? n : std::max(u.columns(), n), n);
    std::vector<double> values;
    const auto decompose_r = [&] {
      const Matrix mixing = room_for_vectors(residence, dtype, n, u.empty() ? 0 : n);
      values = decompose(residence, a.with_result(r.row_range(0, n)), dtype, mixing, vh);
      return mixing;
    };
    if (is_fused) {
      mixed_qr_over_ranks(a, u, r, decompose_r);
      return values;
    }
    const Matrix q = residence.allocate(dtype, a.matrix.rows(), u.columns());
    residence.factor_qr(a, q, r);
    const Matrix mixing = decompose_r();
    if (u.empty()) return values;
    residence.product(1, q.column_range(0, n), mixing, 0, u.column_range(0, n));
    residence.worker().copy(q.column_range(n), u.column_range(n));
    return values;
  }
  if (n == 0) return {};
  const Matrix pairs = room_for_vectors(residence, dtype, 2 * n, u.columns());
  std::vector<double> values =
      two_stage_eigh(residence.session(), augmented(residence, a, dtype), 0, pairs);
  values.resize(n);
  for (double& value : values) value = value < 0 ? -value : 0;
  if (!u.empty()) split_vectors(residence, pairs, u, vh);
  return values;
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
                      streamed_svd(session, stack, {dtype, z, s, vh, status});
                    });
}

}  // namespace

void streamed_svd(Session& session, const Input& a, const SvdResults& results) {
  const auto& [dtype, u, s, vh, status] = results;
  if (a.matrix.rows() < a.matrix.columns()) {
    return streamed_svd(session, a.with(a.matrix.t()), {dtype, vh.t(), s, u.t(), status});
  }
  if (suits_tsqr_over_ranks(a.matrix, u)) return svd_by_tsqr(session, a, results);
  session.note("SVD by eigh");
  std::vector<double> values = decompose({session.team_of(a.matrix), nullptr}, a, dtype, u, vh);
  for (double& value : values) value /= a.stays_scaled ? 1 : a.factor();
  session.worker().send(values.data(), DType::float64, s);
}

bool svd_by_eigh_wins(const Worker& worker, const Input& a, DType dtype) {
  const Index n = a.matrix.columns();
  return a.matrix.members() == 1 && two_stage_wins(worker.session().machine(), dtype, n) &&
         worker.available() / size_of(dtype) / n >= a.matrix.rows() + (10 * n);
}

void svd_by_eigh(Worker& worker, const Input& a, const SvdResults& results) {
  worker.session().note("SVD by eigh");
  const std::vector<double> values =
      decompose({worker.session().alone(), &worker}, a, results.dtype, results.u, results.vh);
  worker.send(values.data(), DType::float64, results.s);
  const std::int32_t succeeded = 0;
  worker.send(&succeeded, DType::int32, results.status);
}

}  // namespace einfold::linalg
