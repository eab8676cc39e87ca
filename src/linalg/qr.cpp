#include "linalg/qr.h"

#include <algorithm>

#include "linalg/drivers.h"
#include "linalg/no_solver.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// How many reflectors to apply at a time. Wider blocks add flops, and narrower blocks run slowly:
// on a GPU, a narrow block's dozen launches take longer than its arithmetic.
Index reflector_block(const Worker& worker, Index count, Index members) {
  if (worker.is_cpu()) return std::clamp<Index>(round_up(count / 8, 32), 32, 128);
  const Index least = members > 1 ? 64 : 256;
  return std::clamp<Index>(round_up(count / 8, 32),
                           std::clamp<Index>(round_up(count / 4, 32), 32, least), 512);
}

}  // namespace

void householder_qr(Worker& worker, const Matrix& work, Index columns, Index q_columns,
                    const Matrix& r) {
  const Scope scope(worker);
  const Index count = std::min(work.rows(), columns);
  const Matrix tau = worker.allocate(work.dtype, count, 1, work.members());
  geqrf(worker, work.column_range(0, columns), tau);
  fill(worker, r, 0, Part::below);
  add(worker, 1, work.block(0, 0, count, columns), 0, r.row_range(0, count), Part::upper);
  if (q_columns == 0) return;

  // Q = H_1 ... H_k I, last block first. The block at column j changes only q(j:, j:).
  const Matrix q = work.column_range(0, q_columns);
  // Up to this many elements, the vendor's orgqr is faster on an H100, by its fewer launches.
  constexpr Index most_orgqr_elements = Index{1} << 20;
  if (has_gpu_solver(worker) && q.members() == 1 && count > 0 &&
      q.column_stride() * q_columns <= most_orgqr_elements) {
    const auto by_vendor = [&] {
      const Matrix status = worker.allocate(DType::int32, 1);
      worker.run({Dense::orgqr}, {written(q), written(status), read(tau)},
                 2 * elimination_flops(q));
    };
    if (worker.session().attempt(by_vendor)) return;
  }
  const auto start_columns = [&](Index first, Index width) {
    fill(worker, q.column_range(first, width), 0);
    fill(worker, q.block(first, first, width, width).diagonal(), 1);
  };
  start_columns(count, q_columns - count);
  const Index width = reflector_block(worker, count, work.members());
  for (Index j = round_down(count - 1, width); j >= 0 && j < count; j -= width) {
    const Scope block(worker);
    const Matrix v = copy_of(worker, q.block(j, j, q.rows(), std::min(width, count - j)), q.dtype);
    const Matrix t = worker.allocate(q.dtype, v.columns(), v.columns(), q.members());
    larft(worker, v, tau.row_range(j, width), t);
    start_columns(j, v.columns());
    larfb(worker, v, t, q.from(j, j));
  }
}

void qr_of_product(Worker& worker, const Matrix& a, const Matrix& b, const Matrix& q,
                   const Matrix& r) {
  const auto by_cholesky = [&] {
    gemm(worker, 1, a, b, 0, q);
    return cholesky_qr(worker.session().alone(), worker, q, r);
  };
  const auto householder = [&] {
    const Scope scope(worker);
    gemm(worker, 1, a, b, 0, q);
    householder_qr(worker, q, q.columns(), q.columns(), r);
    std::vector<double> signs;
    for (const Scalar x :
         worker.fetch<Scalar>(copy_of(worker, r.diagonal(), r.dtype), DType::complex128)) {
      signs.push_back(x.real() < 0 ? -1 : 1);
    }
    weigh_rows(worker, q.t(), signs);
    weigh_rows(worker, r, signs);
  };
  q.members() == 1 ? worker.session().with_fallback(by_cholesky, householder) : householder();
}

void qr_in_core(Worker& worker, const Input& a, const Matrix& q, const Matrix& r) {
  Session& session = worker.session();
  const Scope scope(session);
  const Index n = a.matrix.columns();
  const Matrix work = !q.empty() && q.columns() >= n
                          ? room_for(worker, q)
                          : worker.allocate(r.dtype, a.matrix.rows(), n, r.members());
  const Matrix triangle = room_for(worker, r);
  const auto householder = [&] {
    session.note("Householder QR");
    a.load(worker, work.column_range(0, n));
    householder_qr(worker, work, n, q.columns(), triangle);
  };
  const auto by_cholesky = [&] {
    a.load(worker, work);
    const bool passed = cholesky_qr(session.alone(), worker, work, triangle);
    session.note(passed ? "Cholesky QR" : "Cholesky QR, rejected");
    return passed;
  };
  if (r.rows() == n && suits_cholesky_qr(a.matrix)) {
    session.with_fallback(by_cholesky, householder);
  } else {
    householder();
  }
  a.restore(worker, triangle);
  worker.copy(triangle, r);
  if (!q.empty()) worker.copy(work.column_range(0, q.columns()), q);
}

void qr(Session& session, const Input& a, const Matrix& q, const Matrix& r) {
  in_core_or_streamed(
      session, a,
      [&](Worker& worker, const Chunk& chunk) {
        qr_in_core(worker, a.of(chunk), chunk(q), chunk(r));
      },
      [&](const Chunk& one) {
        if (suits_tsqr_over_ranks(a.matrix, q)) return tall_qr_over_ranks(a, q, r);
        if (a.matrix.is_sharded() || !tall_skinny_qr(session, a.of(one), one(q), one(r))) {
          streamed_qr(session, a.of(one), one(q), one(r));
        }
      });
}

}  // namespace einfold::linalg
