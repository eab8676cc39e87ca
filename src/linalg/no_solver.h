// eigh and the SVD on a GPU that has no vendor's solver. A large matrix uses einfold's two-stage
// eigensolver on the GPU, and a small matrix is copied to the host for LAPACK.
#pragma once

#include "device/gpu/portable.h"
#include "linalg/drivers.h"

namespace einfold::linalg {

// Up to this order, LAPACK on the host is faster than the two stages' thousands of launches.
inline constexpr Index most_order_for_host = 256;

inline bool lacks_solver(const Worker& worker) { return gpu::is_portable(worker.id().place); }

inline bool has_gpu_solver(const Worker& worker) {
  return !worker.is_cpu() && !lacks_solver(worker);
}

// As heevd(), and as svd_in_core() for reduced results that the worker holds. Both throw Shortage
// above most_order_for_host, so that the driver falls back to its streamed route.
void heevd_on_host(Worker& worker, const Matrix& a, const Matrix& w, bool vectors,
                   const Matrix& status);
void svd_on_host(Worker& worker, const Input& a, const SvdResults& results);

}  // namespace einfold::linalg
