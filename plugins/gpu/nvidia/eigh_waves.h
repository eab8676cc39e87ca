// Dense::unchase in either direction and at any width of the band, for few columns.
#pragma once

#include "gpu/eigh.h"

namespace einfold::gpu::eigh {

cudaError_t unchase_in_waves(const DenseCall& call, cudaStream_t stream);

}  // namespace einfold::gpu::eigh
