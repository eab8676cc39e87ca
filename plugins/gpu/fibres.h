// The GPU's products of fibres.
#pragma once

#include "device/gpu/fibre_params.h"
#include "gpu/runtime.h"

namespace einfold::gpu {

extern const einfold_fibre_table fibre_table;

cudaError_t launch_fibre_rows(const FibreParams& params, DType dtype, cudaStream_t stream);
cudaError_t launch_fibre_tiles(const FibreParams& params, DType dtype, cudaStream_t stream);
cudaError_t launch_fibre_split(const FibreParams& params, cudaStream_t stream);  // if can_split()

// Sets `fault` to 1 unless the indices are sound.
cudaError_t launch_fibre_check(const FibreCheck& check, int* fault, cudaStream_t stream);

// Adds the segments' sums to c.
cudaError_t launch_segment_sums(const FibreParams& params, DType dtype, cudaStream_t stream);

}  // namespace einfold::gpu
