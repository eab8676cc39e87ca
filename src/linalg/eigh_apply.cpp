// x = V f(w) V^H b. A small matrix, or one with many right sides, has its eigenvectors formed. Any
// other goes through the two-stage solver's factors.
#include <algorithm>
#include <cmath>

#include "linalg/drivers.h"
#include "linalg/eigh/two_stage.h"
#include "linalg/real_parts.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// From this order on, the CPU is faster by the factors than by LAPACK's eigenvectors.
constexpr Index least_order_for_factors = 256;

// On a GPU the factors win from two thirds of the order at which the two stages do for eigh.
bool factors_win(const Machine& machine, DType dtype, const Matrix& x) {
  if (x.columns() > x.rows() / 8) return false;
  if (machine.is_cpu()) return x.rows() >= least_order_for_factors;
  return two_stage_wins(machine, dtype, x.rows() * 3 / 2);
}

// f of one member's eigenvalues, in a safe range. A dry run does not call f.
Weights weights_of(const Session& session, const Spectral& f, Index member,
                   std::span<const double> w, const Input& b, DType dtype) {
  Weights weights{session.dry() ? std::vector<Scalar>(w.size()) : f(member, w)};
  double largest = 0;
  for (const Scalar value : weights.values)
    largest = std::max({largest, std::abs(value.real()), std::abs(value.imag())});
  const double factor = factor_for(largest, dtype);
  for (Scalar& value : weights.values) value *= factor;
  weights.steps = split_ratio(1 / factor, b.factor());
  return weights;
}

void apply_by_vectors(Worker& worker, const Input& a, const Input& b, DType dtype,
                      const Spectral& f, const Matrix& x, const Matrix& w, const Matrix& status) {
  Session& session = worker.session();
  const Index n = x.rows();
  const Matrix v = worker.allocate(dtype, n, n, x.members());
  const Matrix found = worker.allocate(w.dtype, n, 1, x.members());
  eigh_on(worker, a, 0, found, v, status);
  const std::vector<double> values = worker.fetch<double>(found, DType::float64);
  const std::vector<Index> codes = session.host().fetch<Index>(status, DType::int64);

  const Slab y{&worker, b.loaded(worker, x.dtype)};
  const auto multiply_by = [&](const Matrix& factor) {
    in_type({&y, 1}, dtype, [&](std::span<const Slab> own) {
      const Scope scope(worker);
      gemm(worker, 1, factor, copy_of(worker, own[0].matrix, dtype), 0, own[0].matrix);
    });
  };
  multiply_by(v.h());
  std::vector<Scalar> all(n * x.members());
  std::vector<std::array<double, 2>> steps(x.members(), {1, 1});
  for (Index i = 0; i < x.members(); ++i) {
    if (codes[i] != 0 || std::isnan(a.factor(i))) continue;
    const Weights weights =
        weights_of(session, f, i, std::span(values).subspan(i * n, n), b.of({i, 1}), x.dtype);
    std::ranges::copy(weights.values, all.begin() + (i * n));
    steps[i] = weights.steps;
  }
  const Matrix factors = worker.allocate(x.dtype, n, 1, x.members());
  send_scalars(worker, all, factors);
  scale_rows(worker, y.matrix, factors);
  multiply_by(v);
  for (Index i = 0; i < x.members(); ++i) {
    for (const double step : steps[i]) scale(worker, y.matrix.member_range(i), step);
  }
  worker.copy(y.matrix, x);
  worker.copy(found, w);
}

void apply_by_factors(Session& session, const Input& a, const Input& b, DType dtype,
                      const Spectral& f, const Matrix& x, const Matrix& w) {
  std::vector<double> values;
  two_stage_apply(session, hermitian_of(session, a, dtype), b, x, [&](std::vector<double> found) {
    values = std::move(found);
    for (double& value : values) value /= a.factor();
    return weights_of(session, f, 0, values, b, x.dtype);
  });
  session.worker().send(values.data(), DType::float64, w);
}

}  // namespace

void eigh_apply(Session& session, const Input& a, const Input& b, const Spectral& f,
                const Matrix& x, const Matrix& w, const Matrix& status) {
  const DType dtype = a.matrix.is_complex() ? x.dtype : real_type_of(x.dtype);
  if (x.empty()) {
    Matrix none = x;
    none.dtype = dtype;
    return eigh(session, a, 0, w, none, status);
  }
  const auto from = [&](const Chunk& chunk) {
    return [&f, chunk](Index member, std::span<const double> values) {
      return f(chunk.first + member, values);
    };
  };
  const auto by_vectors = [&](Worker& worker, const Chunk& chunk) {
    apply_by_vectors(worker, a.of(chunk), b.of(chunk), dtype, from(chunk), chunk(x), chunk(w),
                     chunk(status));
  };
  const auto by_factors = [&](const Chunk& one) {
    apply_by_factors(session, a.of(one), b.of(one), dtype, from(one), one(x), one(w));
  };
  if (factors_win(session.machine(), dtype, x)) return one_by_one(session, a, by_factors);
  in_core_or_streamed(session, a, by_vectors, by_factors);
}

}  // namespace einfold::linalg
