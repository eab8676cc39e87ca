// The dense routines of base/dense.h on a GPU.
#pragma once

#include <algorithm>

#include "device/gpu/small_plan.h"
#include "gpu/launcher.h"

namespace einfold::gpu {

DenseWorkspace dense_workspace(int ordinal, const DenseCall& call);
void run_dense(Queue& queue, const DenseCall& call);

// By cuBLAS: products and triangular solves, and LU and QR where is_batched_by_blas().
void run_blas(Queue& queue, const DenseCall& call);
bool is_batched_by_blas(const DenseCall& call);

// Whether a routine's batched form, which suits many small matrices, is the one to use.
inline bool is_small_batch(const DenseCall& call) {
  constexpr Index least_members = 4;
  constexpr Index most_extent = 512;
  // The steps of a solve must agree, since the batched ones keep their pivots otherwise.
  const bool is_solve = call.routine == Dense::getrs || call.routine == Dense::trsm;
  const DenseOperand& main = call.operands[call.routine == Dense::admit ? 3 : size_t{is_solve}];
  return call.members >= least_members && call.members <= INT32_MAX &&
         std::max(main.rows, main.columns) <= most_extent;
}

// Such forms take a table of each operand's addresses. This writes one in the call's workspace.
void** address_table(const DenseCall& call, size_t operand, size_t table, cudaStream_t stream);
inline Index address_table_bytes(const DenseCall& call) { return 2 * call.members * 8; }

void run_elementwise(const DenseCall& call, cudaStream_t stream);

void order_eigenpairs(const DenseCall& call, cudaStream_t stream);

namespace small {
Chip current_chip();

// Lets a kernel be launched with this much dynamic shared memory.
void allow_chip_bytes(const void* kernel, Index bytes, const Chip& chip);

void run(const DenseCall& call, cudaStream_t stream);
void run_block_jacobi(const DenseCall& call, cudaStream_t stream);
}  // namespace small

}  // namespace einfold::gpu
