// Divide and conquer on the CPU: leaves, secular equations, their eigenvectors and deflation.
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
    const Index vector = third.rows == 0 ? j : static_cast<Index>(third.member<double>(0)[j]);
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
             leaf_workspace(order), integers.data(), std::ssize(integers)) == 0;
}

}  // namespace einfold::cpu
