// Least squares and pseudoinverses, from the SVD.
#include <algorithm>

#include "linalg/drivers.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Where the steps are taken: all on one worker, or else streamed between homes.
struct Site {
  Session& session;
  Worker* worker;

  Worker& near() const { return worker != nullptr ? *worker : session.host(); }

  Matrix allocate(DType dtype, Index rows, Index columns, Index members) const {
    return worker != nullptr ? worker->allocate(dtype, rows, columns, members)
                             : session.allocate_home(dtype, rows, columns);
  }

  void product(double alpha, const Matrix& a, const Matrix& b, double beta, const Matrix& c) const {
    if (worker == nullptr) return multiply(session, alpha, a, b, beta, c);
    const Scope scope(session);
    const Matrix result = room_for(*worker, c);
    gemm(*worker, alpha, a, b, beta, result);
    worker->copy(result, c);
  }

  // That takes too few flops to be worth a trip to a GPU.
  void weigh_rows(const Matrix& c, const std::vector<double>& weights) const {
    const Scope scope(session);
    Worker& at = near();
    const Matrix factors = at.allocate(real_type_of(c.dtype), c.rows, 1, c.members);
    at.send(weights.data(), DType::float64, factors);
    if (at.holds(c) || c.empty()) return scale_rows(at, c, factors);
    const Index room = std::min(at.available(), 32 * MiB) / size_of(c.dtype);
    const Index width = std::max<Index>(room / c.rows, 1);
    for (Index j = 0; j < c.columns; j += width) {
      const Scope slab_scope(session);
      const Matrix slab = copy_of(at, c.column_range(j, width), c.dtype);
      scale_rows(at, slab, factors);
      at.copy(slab, c.column_range(j, width));
    }
  }
};

struct TruncatedSvd {
  TruncatedSvd(const Site& site, Input a, DType dtype, double rcond, const Matrix& status) {
    a.keeps_noise = rcond < epsilon_of(dtype) / 2;
    const Index members = a.matrix.members;
    const Index k = std::min(a.matrix.rows, a.matrix.columns);
    u = site.allocate(dtype, a.matrix.rows, k, members);
    vh = site.allocate(dtype, k, a.matrix.columns, members);
    s = site.near().allocate(real_type_of(dtype), k, 1, members);
    if (site.worker != nullptr) {
      svd_in_core(*site.worker, a, {dtype, u, s, vh, status});
    } else {
      svd(site.session, a, {dtype, u, s, vh, status});
    }
    const auto values = site.near().fetch<double>(s, DType::float64);
    ranks.resize(members);
    for (Index i = 0; i < std::ssize(values); ++i) {
      const bool counts = values[i] > rcond * values[round_down(i, k)];
      kept.push_back(counts ? 1 : 0);
      reciprocals.push_back(counts ? 1 / values[i] : 0);
      ranks[i / k] += counts ? 1 : 0;
    }
  }

  Matrix u, s, vh;
  std::vector<double> kept, reciprocals;
  std::vector<Index> ranks;
};

void at_best_site(Session& session, const Input& a,
                  const std::function<void(const Site&, const Chunk&)>& body) {
  in_core_or_streamed(
      session, a, [&](Worker& worker, const Chunk& chunk) { body({session, &worker}, chunk); },
      [&](const Chunk& one) { body({session, nullptr}, one); });
}

}  // namespace

// x = V S^+ U^H b, and what is left of b is b - U U^H b.
void lstsq(Session& session, const Input& a, const Matrix& b, double rcond,
           const LstsqResults& results) {
  const DType dtype = results.x.dtype;
  at_best_site(session, a, [&](const Site& site, const Chunk& chunk) {
    const TruncatedSvd svd(site, a.of(chunk), dtype, rcond, chunk(results.status));
    const Index members = svd.s.members;
    const Matrix left = site.allocate(dtype, b.rows, b.columns, members);
    const Matrix projected = site.allocate(dtype, svd.s.rows, b.columns, members);
    site.near().copy(chunk(b), left);
    site.product(1, svd.u.h(), left, 0, projected);
    site.weigh_rows(projected, svd.kept);
    site.product(-1, svd.u, projected, 1, left);
    site.weigh_rows(projected, svd.reciprocals);
    site.product(1, svd.vh.h(), projected, 0, chunk(results.x));

    std::vector<double> squares;
    for (const Sizes& sizes :
         sizes_of(session, left.reshaped(b.rows, 1, b.columns * members), dtype)) {
      squares.push_back(sizes.squares);
    }
    site.near().send(squares.data(), DType::float64, chunk(results.residuals));
    site.near().send(svd.ranks.data(), DType::int64, chunk(results.rank));
    site.near().copy(svd.s, chunk(results.s));
  });
}

// x = V S^+ U^H
void pinv(Session& session, const Input& a, double rcond, const Matrix& x, const Matrix& status) {
  at_best_site(session, a, [&](const Site& site, const Chunk& chunk) {
    const TruncatedSvd svd(site, a.of(chunk), x.dtype, rcond, chunk(status));
    site.weigh_rows(svd.vh, svd.reciprocals);
    site.product(1, svd.vh.h(), svd.u.h(), 0, chunk(x));
  });
}

}  // namespace einfold::linalg
