// The entry points of the compiled kernels.
#pragma once

#include "device/gpu/params.h"
#include "einfold/dtype.hpp"
#include "einfold/plugin.h"
#include "gpu/runtime.h"

namespace einfold::gpu {

// With no `a`, it writes zeros. It can accumulate if both types are among BLAS's.
cudaError_t launch(const CopyParams& params, DType from, DType to, const einfold_kernel_args& args,
                   cudaStream_t stream);

// Both tensors have `dtype`.
cudaError_t launch_conjugate(const CopyParams& params, DType dtype, const einfold_kernel_args& args,
                             cudaStream_t stream);
cudaError_t launch_update(const CopyParams& params, DType dtype, const einfold_kernel_args& args,
                          cudaStream_t stream);

// a and b have the type `from`, and c has `to`. These differ only as float32 and a short float.
cudaError_t launch(const DotParams& params, DType from, DType to, const einfold_kernel_args& args,
                   cudaStream_t stream);
cudaError_t launch(const SkinnyParams& params, DType from, DType to,
                   const einfold_kernel_args& args, cudaStream_t stream);
cudaError_t launch(const TiledParams& params, DType from, DType to, const einfold_kernel_args& args,
                   cudaStream_t stream);

// Whether the current device runs the split product.
bool can_split();
cudaError_t launch(const SplitParams& params, DType from, DType to, const einfold_kernel_args& args,
                   cudaStream_t stream);

}  // namespace einfold::gpu
