// The entry point of the boxed product.
#pragma once

#include "device/gpu/box_params.h"
#include "gpu/kernels.h"

namespace einfold::gpu {

cudaError_t launch(BoxedParams params, DType from, DType to, const einfold_kernel_args& args,
                   cudaStream_t stream);

}  // namespace einfold::gpu
