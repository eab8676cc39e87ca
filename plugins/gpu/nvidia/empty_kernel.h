// A kernel that is compiled as all others are, and so shows which code a GPU gets.
#pragma once

#include "gpu/runtime.h"

namespace einfold::gpu {

cudaError_t describe_empty_kernel(cudaFuncAttributes& attributes);

}  // namespace einfold::gpu
