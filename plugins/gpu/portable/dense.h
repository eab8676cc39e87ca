// The routines of base/dense.h with no library of the vendor's. There is no eigh and no SVD: the
// drivers use the stages of their own eigensolver, or the host for a small matrix.
#pragma once

#include "base/dense.h"
#include "gpu/launcher.h"

namespace einfold::gpu::portable {

DenseWorkspace dense_workspace(const DenseCall& call);
void run_dense(Queue& queue, const DenseCall& call);

// Dense::unchase as matrix products in the operands' own type, which `gemm` runs.
using RunGemm = void (*)(Queue&, const DenseCall&);
void undo_chase(Queue& queue, const DenseCall& call, RunGemm gemm);

}  // namespace einfold::gpu::portable
