// The singular value decomposition: the choice of a method, and the check of those that can fail.
#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "device/gpu/card.h"
#include "linalg/deflated_svd.h"
#include "linalg/drivers.h"
#include "linalg/eigh/two_stage.h"
#include "linalg/eigh/two_stage_svd.h"
#include "linalg/jacobi_svd.h"
#include "linalg/no_solver.h"
#include "linalg/qdwh_svd.h"
#include "linalg/qr.h"
#include "linalg/routines.h"
#include "linalg/small.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// From this many rows on, it pays to take a QR first, and then the SVD of R.
constexpr Index least_tall_rows = 1024;

// Below this order, the QR iteration is faster than the launches of our own polar method.
constexpr Index least_qdwh_order = 128;

// From this order on, the deflated SVD gains more over block Jacobi than its test costs. On an H200
// it is then also faster for one member at a time than block Jacobi is for a batch.
constexpr Index least_deflated_order = 320;

// From this order on, an LU factorization costs under 5% of the vendor's polar SVD on an H100.
constexpr Index least_probed_order = 2048;

// From this order on, the two stages are as fast as the polar SVD on an H200, for any spectrum. On
// the CPU they beat gesdd for all the vectors, and from half this order for half of them.
constexpr Index least_two_stage_order = 2048;

// Whether the two stages come before all other methods.
bool prefers_two_stages(const Worker& worker, const Input& a, const SvdResults& results,
                        const SvdRange& range) {
  const Index n = a.matrix.columns();
  if (two_stage_wins(worker.session().machine(), results.dtype, n)) return true;
  if (!worker.is_cpu() || results.u.empty()) return false;
  return 2 * results.u.columns() <= n ? 2 * n >= least_two_stage_order
                                      : range.needed && n >= least_two_stage_order;
}

// Whether LU's pivots show the matrix to be so near to singular that the vendor's SVD would fail.
bool looks_singular(Worker& worker, const Input& a, DType dtype) {
  const Scope scope(worker);
  const Matrix lu = a.loaded(worker, dtype);
  const Matrix pivots = worker.allocate(DType::int64, lu.columns());
  getrf(worker, lu, pivots, worker.allocate(DType::int32, 1));
  const auto diagonal =
      worker.fetch<Scalar>(copy_of(worker, lu.diagonal(), dtype), DType::complex128);
  const auto [least, most] =
      std::ranges::minmax(diagonal, {}, [](Scalar u) { return std::abs(u); });
  const double epsilon = epsilon_of(dtype);
  const double noise =
      std::min(10 * static_cast<double>(lu.columns()) * epsilon, std::sqrt(epsilon));
  return std::abs(least) < noise * std::abs(most);
}

// Whether a = u s vh with orthonormal factors, about as well as the safe driver would achieve.
bool is_accurate(Worker& worker, const Input& a, const SvdResults& found) {
  const Scope scope(worker);
  const Matrix work = a.loaded(worker, found.dtype);
  const Index n = work.columns();
  const Matrix square = worker.allocate(work.dtype, n, n, work.members());
  const Matrix sizes = worker.allocate(DType::float64, 2, 2, work.members());
  fill(worker, sizes, 0);
  measure(worker, work, sizes.column_range(0, 1));
  worker.copy(found.vh, square);
  scale_rows(worker, square, found.s);
  gemm(worker, -1, found.u, square, 1, work);
  measure(worker, work, sizes.column_range(1, 1));
  const auto squares = worker.fetch<double>(sizes.row_range(1), DType::float64);
  const auto values = worker.fetch<double>(found.s, DType::float64);
  const std::vector<double> left = loss_of_orthogonality(worker, found.u, square);
  const std::vector<double> right = loss_of_orthogonality(worker, found.vh, square);

  const double epsilon = epsilon_of(work.dtype);
  const double residual_limit = (16 + (4 * std::sqrt(static_cast<double>(n)))) * epsilon;
  const double loss_limit = static_cast<double>(16 + (4 * n)) * epsilon;
  for (Index i = 0; i < work.members(); ++i) {
    const std::span own = std::span(values).subspan(i * n, n);
    const bool passes =
        std::sqrt(squares[(2 * i) + 1]) <= residual_limit * std::sqrt(squares[2 * i]) &&
        left[i] <= loss_limit && right[i] <= loss_limit && own.back() >= 0 &&
        std::ranges::is_sorted(own, std::greater{});
    if (!passes) return false;
  }
  return true;
}

bool may_deflate(const Worker& worker, const Input& a) {
  return !worker.is_cpu() && !a.keeps_noise && a.matrix.columns() >= least_deflated_order;
}

// The SVD of a matrix with rows >= columns, into reduced results that the worker holds.
void decompose_whole(Worker& worker, const Input& a, const SvdResults& results) {
  Session& session = worker.session();
  const Scope scope(session);
  const Index m = a.matrix.rows();
  const Index n = a.matrix.columns();
  if (lacks_solver(worker)) return svd_on_host(worker, a, results);
  SmallProblem small{Dense::small_svd, results.dtype, a.matrix, results.s, results.u, results.vh};
  if (!a.keeps_noise && small_wins(worker, small)) {
    small.a = a.loaded(worker, results.dtype);
    return run_small(worker, small, results.status);
  }
  const auto vendor = [&](Dense driver, const SvdResults& found) {
    const Scope workspace(session);
    gesvd(worker, driver, a.loaded(worker, found.dtype), found.s, found.u, found.vh, found.status);
  };
  // The fast methods can fail silently, and only a check of their vectors shows that.
  const auto checked = [&](std::string_view method,
                           const std::function<void(const SvdResults&)>& route) {
    return [&, method, route] {
      SvdResults found = results;
      if (!worker.is_cpu() && found.u.empty()) {
        found.u = worker.allocate(found.dtype, m, n, found.s.members());
        found.vh = worker.allocate(found.dtype, n, n, found.s.members());
      }
      route(found);
      const auto infos = worker.fetch<Index>(found.status, DType::int64);
      const bool passed = std::ranges::count(infos, 0) == std::ssize(infos) &&
                          (worker.is_cpu() || is_accurate(worker, a, found));
      session.note(concat(method, passed ? "" : ", rejected"));
      return passed;
    };
  };
  const auto fast = [&](const SvdResults& found) { vendor(Dense::svd_fast, found); };
  const auto own = [&](const SvdResults& found) { qdwh_svd(worker, a, found); };
  const auto safe = [&] {
    session.note("QR iteration SVD");
    vendor(Dense::svd_safe, results);
  };
  if (worker.is_cpu()) return session.with_fallback(checked("divide and conquer SVD", fast), safe);
  if (a.keeps_noise && n < least_qdwh_order) return safe();  // polar methods add noise
  const auto polar = [&] {
    const bool is_probed =
        n >= least_probed_order && a.matrix.members() == 1 && m * n <= most_getrf_elements;
    return !(is_probed && looks_singular(worker, a, results.dtype)) && checked("polar SVD", fast)();
  };
  const auto for_any_spectrum = [&] {
    if (jacobi_svd_wins(worker, a, results.dtype)) return jacobi_svd(worker, a, results);
    if (n >= least_two_stage_order && !gpu::has_slow_float64(session.machine().rates) &&
        holds_two_stage_svd(worker, a, results)) {
      return two_stage_svd(worker, a, results, {});
    }
    session.with_fallback(polar, [&] {
      if (n < least_qdwh_order) return safe();
      session.with_fallback(checked("QDWH SVD", own), safe);
    });
  };
  if (!may_deflate(worker, a)) return for_any_spectrum();
  const auto deflated = [&](const SvdResults& found) { deflated_svd(worker, a, found); };
  session.with_fallback(
      [&] {
        return suits_deflated_svd(worker, a, results.dtype) && checked("deflated SVD", deflated)();
      },
      for_any_spectrum);
}

// The same for a range.
void decompose(Worker& worker, const Input& a, const SvdResults& results, const SvdRange& range) {
  Session& session = worker.session();
  if (may_deflate(worker, a) && a.matrix.members() > 1) {
    const auto one = [&](Index i) { decompose(worker, a.of({i, 1}), results.of({i, 1}), range); };
    return session.repeat(a.matrix.members(), one, true);
  }
  if (prefers_two_stages(worker, a, results, range) && holds_two_stage_svd(worker, a, results))
    return two_stage_svd(worker, a, results, range);
  cut_from_whole_svd({session.alone(), &worker}, a.matrix, results, range.first,
                     [&](const SvdResults& whole) { decompose_whole(worker, a, whole); });
}

// A = Q R and R = U_R S V^H give U = Q U_R. A square U ends with Q's other columns.
void decompose_by_qr(Worker& worker, const Input& a, const SvdResults& results,
                     const SvdRange& range) {
  const Scope scope(worker);
  const auto& [dtype, u, s, vh, status] = results;
  const Index n = a.matrix.columns();
  const Index inner = std::max(u.columns(), n);
  const Matrix q = worker.allocate(dtype, a.matrix.rows(), u.empty() ? 0 : inner, s.members());
  const Matrix r = worker.allocate(dtype, inner, n, s.members());
  qr_in_core(worker, a, q, r);
  const Matrix mixing = worker.allocate(dtype, n, u.empty() ? 0 : vh.rows(), s.members());
  if (n > 0)
    decompose(worker, a.with_result(r.row_range(0, n)), {dtype, mixing, s, vh, status}, range);
  if (u.empty()) return;
  gemm(worker, 1, q.column_range(0, n), mixing, 0, u.column_range(0, n));
  worker.copy(q.column_range(n), u.column_range(n));
}

}  // namespace

void svd_in_core(Worker& worker, const Input& a, const SvdResults& results, const SvdRange& range) {
  const auto& [dtype, u, s, vh, status] = results;
  const Index m = a.matrix.rows();
  const Index n = a.matrix.columns();
  if (m < n)
    return svd_in_core(worker, a.with(a.matrix.t()), {dtype, vh.t(), s, u.t(), status}, range);
  if (s.empty() && u.empty()) return;
  const Scope scope(worker);
  const SvdResults held{dtype, room_for(worker, u),
                        worker.allocate(s.dtype, s.rows(), 1, s.members()), room_for(worker, vh),
                        worker.allocate(DType::int32, 1, 1, s.members())};
  const auto is_small = [&](Index rows) {
    return small_wins(worker, {Dense::small_svd, dtype, a.matrix.row_range(0, rows), held.s});
  };
  const bool is_tall = a.keeps_noise
                           ? m > n && m >= n * 8 / 5
                           : m >= 2 * n && (m >= least_tall_rows || (!is_small(m) && is_small(n)));
  (is_tall || u.columns() > n ? decompose_by_qr : decompose)(worker, a, held, range);
  a.restore(worker, held.s);
  worker.copy(held.u, u);
  worker.copy(held.s, s);
  worker.copy(held.vh, vh);
  if (n > 0) worker.finish(held.status, status);
}

void svd(Session& session, const Input& a, const SvdResults& results, const SvdRange& range) {
  SvdRange scaled{range.first};
  if (range.needed) {
    scaled.needed = [&](std::span<const double> found) {
      std::vector values(found.begin(), found.end());
      for (double& value : values) value /= a.factor();
      return range.needed(values);
    };
  }
  const auto in_core = [&](Worker& worker, const Chunk& chunk) {
    svd_in_core(worker, a.of(chunk), results.of(chunk), scaled);
  };
  in_core_or_streamed(session, a, in_core, [&](const Chunk& one) {
    streamed_svd(session, a.of(one), results.of(one), scaled);
  });
}

}  // namespace einfold::linalg
