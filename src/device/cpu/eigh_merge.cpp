// Divide and conquer on the CPU: leaves, secular equations, their eigenvectors and deflation.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/parallel.h"
#include "base/secular.h"
#include "device/cpu/blas_library.h"
#include "device/cpu/eigh.h"
#include "device/cpu/lapack.h"

namespace einfold::cpu {
namespace {

struct TeamOfOne {
  static constexpr int lane = 0;
  static constexpr int size = 1;
  static double sum(double part) { return part; }
  static double product(double part) { return part; }
};

// Calls body(i) in parallel for `count` rows or columns, each of `length` elements.
template <class Body>
void for_each_line(Index count, Index length, int threads, const Body& body) {
  const Index share = ceil_div(Index{1} << 16, std::max<Index>(length, 1));
  parallel_for(ceil_div(count, share), threads, [&](Index task, int) {
    for (Index i = task * share; i < std::min(count, (task + 1) * share); ++i) body(i);
  });
}

void solve_secular(const SecularTable& table, double rho, int threads) {
  const auto pass = [&](const auto& body) { for_each_line(table.rows, table.rows, threads, body); };
  pass([&](Index j) { find_root(table, rho, j, TeamOfOne{}); });
  pass([&](Index i) { find_weight(table, i, TeamOfOne{}); });
  pass([&](Index j) { find_scale_and_ends(table, j, TeamOfOne{}); });
}

template <class Real>
void fill_column(const DenseCall& call, Index j) {
  const DenseOperand& out = call.operands[0];
  const DenseOperand& third = call.operands[2];
  const SecularTable table = SecularTable::of(call.operands[1]);
  Real* column = out.member<Real>(0) + (j * out.column_stride);
  if (call.routine == Dense::secular_vectors) {
    const Index vector =
        third.rows == 0 ? call.integers[1] + j : static_cast<Index>(third.member<double>(0)[j]);
    for (Index i = 0; i < out.rows; ++i) {
      column[i] = static_cast<Real>(table.element(call.integers[0] + i, vector));
    }
    return;
  }
  Real* source = third.member<Real>(0) + (j * third.column_stride);
  if (call.integers[1] != 0) {
    rotate_column(table, call.integers[0], false, source);
    for (Index i = 0; i < out.rows; ++i) column[table.index(SecularTable::source, i)] = source[i];
    return;
  }
  for (Index i = 0; i < out.rows; ++i) column[i] = source[table.index(SecularTable::source, i)];
  rotate_column(table, call.integers[0], true, column);
}

void set_to_identity(Index order, double* square) {
  std::fill_n(square, order * order, 0);
  for (Index i = 0; i < order; ++i) square[i * (order + 1)] = 1;
}

// Of an upper bidiagonal matrix, into the corners of two squares of order `leading`. The QR
// iteration is slower than divide and conquer, and converges where that does not.
bool decompose_bidiagonal(Index order, double* values, double* beside, double* u, double* vt,
                          Index leading, double* workspace) {
  std::vector<double> diagonal(values, values + order);
  std::vector<double> above(beside, beside + order);
  std::vector<Index> integers(8 * order);
  for (double* square : {u, vt}) set_to_identity(leading, square);
  if (order >= least_divided_order &&
      EINFOLD_BLAS(scipy_LAPACKE_dbdsdc_work64_)(LAPACK_COL_MAJOR, 'U', 'I', order, diagonal.data(),
                                                 above.data(), u, leading, vt, leading, nullptr,
                                                 nullptr, workspace, integers.data()) == 0) {
    std::ranges::copy(diagonal, values);
    return true;
  }
  for (double* square : {u, vt}) set_to_identity(leading, square);
  return EINFOLD_BLAS(scipy_LAPACKE_dbdsqr_work64_)(LAPACK_COL_MAJOR, 'U', order, order, order, 0,
                                                    values, beside, vt, leading, u, leading,
                                                    nullptr, 1, workspace) == 0;
}

}  // namespace

void run_merge_stage(const DenseCall& call) {
  const DenseOperand& first = call.operands[0];
  if (call.routine == Dense::secular) {
    return solve_secular(SecularTable::of(first), call.alpha[0], call.threads);
  }
  for_each_line(first.columns, first.rows, call.threads, [&](Index j) {
    first.dtype == DType::float32 ? fill_column<float>(call, j) : fill_column<double>(call, j);
  });
}

bool solve_leaf(Index order, double* values, double* beside, double* vectors, double* workspace) {
  const BlasLease lease(1);
  std::vector<Index> integers((5 * order) + 3);
  return EINFOLD_BLAS(scipy_LAPACKE_dstedc_work64_)(
             LAPACK_COL_MAJOR, 'I', order, values, beside, vectors, order, workspace,
             leaf_workspace(order, 1), integers.data(), std::ssize(integers)) == 0;
}

// Rotations of the rows make the matrix upper bidiagonal, which leaves an open one's last row zero.
bool solve_bidiagonal_leaf(Index order, bool is_open, double* values, double* beside, double* left,
                           double* right, double* workspace) {
  constexpr double negligible = 1e-100;  // a rotation of subnormal numbers would not be orthogonal
  const BlasLease lease(1);
  if (is_open) values[order - 1] = 0;
  std::vector<std::pair<double, double>> rotations(order, {1, 0});
  for (Index i = 0; i + 1 < order; ++i) {
    auto& [cosine, sine] = rotations[i];
    if (std::abs(beside[i]) > negligible) {
      const double both = std::hypot(values[i], beside[i]);
      cosine = std::exchange(values[i], both) / both;
      sine = beside[i] / both;
    }
    beside[i] = sine * values[i + 1];
    values[i + 1] *= cosine;
  }
  if (!decompose_bidiagonal(is_open ? order - 1 : order, values, beside, left, right, order,
                            workspace)) {
    return false;
  }
  for (Index j = 0; j < order; ++j) {
    double* column = left + (j * order);
    for (Index i = order - 2; i >= 0; --i) {
      const auto [cosine, sine] = rotations[i];
      const double upper = column[i];
      column[i] = (cosine * upper) - (sine * column[i + 1]);
      column[i + 1] = (sine * upper) + (cosine * column[i + 1]);
    }
    for (Index i = 0; i < j; ++i) std::swap(right[i + (j * order)], right[j + (i * order)]);
  }
  return true;
}

}  // namespace einfold::cpu
