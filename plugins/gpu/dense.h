// The dense routines of base/dense.h on a GPU.
#pragma once

#include "base/dense.h"
#include "gpu/launcher.h"

namespace einfold::gpu {

DenseWorkspace dense_workspace(int ordinal, const DenseCall& call);
void run_dense(Queue& queue, const DenseCall& call);

// By cuBLAS: products and triangular solves, and LU and QR where is_batched_by_blas().
void run_blas(Queue& queue, const DenseCall& call);
bool is_batched_by_blas(const DenseCall& call);

// Whether a routine's batched form, which suits many small matrices, is the one to use.
bool is_small_batch(const DenseCall& call);

// Such forms take a table of each operand's addresses. This writes one in the call's workspace.
void** address_table(const DenseCall& call, size_t operand, size_t table, cudaStream_t stream);
inline Index address_table_bytes(const DenseCall& call) { return 2 * call.members * 8; }

void run_elementwise(const DenseCall& call, cudaStream_t stream);

}  // namespace einfold::gpu
