// A = P H by the QR-based dynamically weighted Halley iteration, and H = V S V^H, give U = P V.
// Singular values at the level of rounding may keep P from becoming orthonormal, which harms only
// their own columns of U. A final QR repairs those columns, and leaves the rest unchanged.
#include "linalg/qdwh_svd.h"

#include <algorithm>
#include <cmath>

#include "linalg/qr.h"
#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg {
namespace {

// Up to this weight, I + c X^H X is conditioned well enough for Cholesky.
constexpr double most_cholesky_weight = 100;

// x (a + b x^2) / (1 + c x^2) maps [low, 1] as close to 1 as a function of its degree can.
struct Weights {
  explicit Weights(double low) {
    const double square = low * low;
    const double d = std::cbrt(4 * (1 - square) / (square * square));
    const double root = std::sqrt(1 + d);
    a = root + (std::sqrt(8 - (4 * d) + (8 * (2 - square) / (square * root))) / 2);
    b = (a - 1) * (a - 1) / 4;
    c = a + b - 1;
  }
  double map(double x) const { return x * (a + (b * x * x)) / (1 + (c * x * x)); }

  double a, b, c;
};

// X = (b / c) X + (a - b / c) X (I + c X^H X)^-1
void halley_step(Worker& worker, const Matrix& x, const Weights& weights, const Matrix& status) {
  const Scope scope(worker);
  const auto [a, b, c] = weights;
  const Index n = x.columns();
  const Matrix square = worker.allocate(x.dtype, n, n, x.members());
  if (c > most_cholesky_weight) {
    // With [sqrt(c) X; I] = [Q_1; Q_2] R, the last factor times X is Q_1 Q_2^H / sqrt(c).
    const Matrix stack = worker.allocate(x.dtype, x.rows() + n, n, x.members());
    add(worker, std::sqrt(c), x, 0, stack.row_range(0, x.rows()));
    set_identity(worker, stack.row_range(x.rows()));
    householder_qr(worker, stack, n, n, square);
    return gemm(worker, (a - (b / c)) / std::sqrt(c), stack.row_range(0, x.rows()),
                stack.row_range(x.rows()).h(), b / c, x);
  }
  const Matrix solved = copy_of(worker, x, x.dtype);
  set_identity(worker, square);
  herk(worker, c, x.h(), 1, square);
  potrf(worker, square, status);
  trsm(worker, solved, Triangle{square, Part::lower}.h());
  trsm(worker, solved, {square, Part::lower});
  add(worker, a - (b / c), solved, b / c, x);
}

}  // namespace

void qdwh_svd(Worker& worker, const Input& a, const SvdResults& results) {
  const Scope scope(worker);
  const auto& [dtype, u, s, vh, status] = results;
  const Index n = s.rows();
  const Matrix polar = a.loaded(worker, dtype);
  std::vector<double> factors;
  for (const Sizes& sizes : sizes_of(worker.session(), polar, dtype)) {
    factors.insert(factors.end(), n, sizes.squares > 0 ? 1 / std::sqrt(sizes.squares) : 1);
  }
  weigh_rows(worker, polar.t(), factors);
  const double epsilon = epsilon_of(dtype);
  for (double low = epsilon / std::sqrt(static_cast<double>(n)); 1 - low > 2 * epsilon;) {
    const Weights weights(low);
    halley_step(worker, polar, weights, status);
    low = weights.map(low);
  }

  // The eigenvalues of -H ascend as the singular values descend.
  const Matrix v = worker.allocate(dtype, n, n, s.members());
  a.load(worker, u);
  gemm(worker, -0.5, polar.h(), u, 0, vh);
  worker.copy(vh, v);
  add(worker, 1, vh.h(), 1, v);
  heevd(worker, v, s, true, status);
  std::vector<double> values = worker.fetch<double>(s, DType::float64);
  for (double& value : values) value = value < 0 ? -value : 0;
  worker.send(values.data(), DType::float64, s);

  qr_of_product(worker, polar, v, u, vh);
  add(worker, 1, v.h(), 0, vh);
}

}  // namespace einfold::linalg
