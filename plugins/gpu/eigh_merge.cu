// The merges of divide and conquer: secular equations, their eigenvectors, and undoing deflation.
#include "base/secular.h"
#include "gpu/eigh.h"
#include "gpu/wide_math.cuh"
#ifdef EINFOLD_NVIDIA
#include "gpu/nvidia/eigh_math.cuh"
#endif

namespace einfold::gpu::eigh {
namespace {

using wide::Operand;

constexpr int threads = 256;

struct Alone {
  static constexpr int size = 1;
  int lane;

  __device__ double sum(double part) const { return part; }
  __device__ double product(double part) const { return part; }
};

#ifdef EINFOLD_NVIDIA
struct Warp {
  static constexpr int size = 32;
  int lane;

  __device__ double sum(double part) const { return warp_sum(part); }
  __device__ double product(double part) const {
    for (int bit = 16; bit > 0; bit /= 2) part *= across(part, bit);
    return part;
  }
};
#endif

template <class Team>
__global__ void solve(SecularTable table, double rho, int pass) {
  const int row = blockIdx.x * (blockDim.x / Team::size) + threadIdx.x / Team::size;
  const Team team{static_cast<int>(threadIdx.x % Team::size)};
  if (row >= table.rows) return;
  if (pass == 0) find_root(table, rho, row, team);
  if (pass == 1) find_weight(table, row, team);
  if (pass == 2) find_scale_and_ends(table, row, team);
}

template <class Team>
void solve_in_teams(const SecularTable& table, double rho, int teams, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(ceil_div(table.rows, teams));
  for (int pass = 0; pass < 3; ++pass) {
    solve<Team><<<blocks, teams * Team::size, 0, stream>>>(table, rho, pass);
  }
}

void solve_table(const SecularTable& table, double rho, cudaStream_t stream) {
#ifdef EINFOLD_NVIDIA
  if (!is_portable(own_place)) return solve_in_teams<Warp>(table, rho, 8, stream);
#endif
  solve_in_teams<Alone>(table, rho, 64, stream);
}

// In these three, a block has one column.
template <class Real>
__global__ void write_vectors(SecularTable table, Index first_row, Index first_column,
                              const double* numbers, Operand<Real> out) {
  const Index vector =
      numbers == nullptr ? first_column + blockIdx.x : static_cast<Index>(numbers[blockIdx.x]);
  for (int row = threadIdx.x; row < out.rows; row += threads) {
    out(row, blockIdx.x) = static_cast<Real>(table.element(first_row + row, vector));
  }
}

template <class Real>
__global__ void gather_rows(SecularTable table, Operand<Real> in, Operand<Real> out) {
#pragma unroll 4
  for (int row = threadIdx.x; row < out.rows; row += threads) {
    out(row, blockIdx.x) = in(table.index(SecularTable::source, row), blockIdx.x);
  }
}

template <class Real>
__global__ void scatter_rows(SecularTable table, Operand<Real> in, Operand<Real> out) {
#pragma unroll 4
  for (int row = threadIdx.x; row < out.rows; row += threads) {
    out(table.index(SecularTable::source, row), blockIdx.x) = in(row, blockIdx.x);
  }
}

template <class Real>
__global__ void rotate_rows(SecularTable table, Index count, bool undoes, Operand<Real> x) {
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column < x.columns) rotate_column(table, count, undoes, &x(0, column));
}

template <class Real>
void make_columns(const DenseCall& call, cudaStream_t stream) {
  const Operand<Real> out(call.operands[0]);
  const SecularTable table = SecularTable::of(call.operands[1]);
  const DenseOperand& third = call.operands[2];
  const Index number = call.integers[0];
  if (call.routine == Dense::secular_vectors) {
    const double* numbers = third.rows == 0 ? nullptr : third.member<double>(0);
    write_vectors<<<out.columns, threads, 0, stream>>>(table, number, call.integers[1], numbers,
                                                       out);
    return;
  }
  const Operand<Real> in(third);
  const auto blocks = static_cast<unsigned>(ceil_div(out.columns, 32));
  const bool undoes = call.integers[1] == 0;
  if (undoes) gather_rows<<<out.columns, threads, 0, stream>>>(table, in, out);
  if (number > 0) rotate_rows<<<blocks, 32, 0, stream>>>(table, number, undoes, undoes ? out : in);
  if (!undoes) scatter_rows<<<out.columns, threads, 0, stream>>>(table, in, out);
}

}  // namespace

cudaError_t merge(const DenseCall& call, cudaStream_t stream) {
  if (call.routine == Dense::secular) {
    solve_table(SecularTable::of(call.operands[0]), call.alpha[0], stream);
  } else if (call.dtype() == DType::float32) {
    make_columns<float>(call, stream);
  } else {
    make_columns<double>(call, stream);
  }
  return cudaGetLastError();
}

}  // namespace einfold::gpu::eigh
