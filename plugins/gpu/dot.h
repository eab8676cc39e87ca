// Several small `dot` kernels in one launch. A graph's node costs more than such a kernel does.
#pragma once

#include <span>

#include "gpu/kernels.h"

namespace einfold::gpu {

bool is_small(const DotParams& params);

struct DotCall {
  const DotParams* params;
  einfold_kernel_args args;
};

// Launches the first `count` of the calls, which it sets to as many as one launch holds. All are
// small, independent, and in one of BLAS's types. Their results are those of separate launches.
cudaError_t launch_together(std::span<const DotCall> calls, DType dtype, cudaStream_t stream,
                            size_t& count);

}  // namespace einfold::gpu
