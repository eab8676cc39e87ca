// The GPU's array kernel.
#pragma once

#include "base/formula.h"
#include "gpu/vendor.h"

namespace einfold::gpu {

cudaError_t launch(formula::Sweep sweep, cudaStream_t stream);

}  // namespace einfold::gpu
