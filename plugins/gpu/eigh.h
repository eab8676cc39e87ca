// The stages of einfold's own eigensolver on a GPU. base/dense.h describes them.
#pragma once

#include "base/dense.h"
#include "gpu/vendor.h"

namespace einfold::gpu::eigh {

cudaError_t factor_panel(const DenseCall& call, cudaStream_t stream);
cudaError_t chase(const DenseCall& call, cudaStream_t stream);
cudaError_t unchase(const DenseCall& call, cudaStream_t stream);
cudaError_t merge(const DenseCall& call, cudaStream_t stream);

inline void run_stage(const DenseCall& call, cudaStream_t stream) {
  switch (call.routine) {
    case Dense::band_panel: return check(factor_panel(call, stream), "eigh's panel");
    case Dense::chase: return check(chase(call, stream), "eigh's bulge chasing");
    case Dense::unchase: return check(unchase(call, stream), "eigh's back-transformation");
    default: return check(merge(call, stream), "eigh's merge");
  }
}

#ifdef EINFOLD_NVIDIA
// Of the current device.
inline int attribute(cudaDeviceAttr which) {
  int ordinal = 0;
  int value = 0;
  check(cudaGetDevice(&ordinal), "cudaGetDevice");
  check(cudaDeviceGetAttribute(&value, which, ordinal), "cudaDeviceGetAttribute");
  return value;
}
#endif

}  // namespace einfold::gpu::eigh
