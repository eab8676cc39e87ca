// From Hopper on, a kernel may start while the one before it still runs, and find its offsets
// meanwhile. That hides much of the latency of a chain of small kernels.
#pragma once

#include <array>
#include <atomic>

#include "device/gpu/params.h"
#include "gpu/runtime.h"

namespace einfold::gpu {

// A kernel that is launched early calls this before it touches global memory.
__device__ __forceinline__ void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#ifdef EINFOLD_NVIDIA
// It is the code that decides: a new GPU may run what was compiled for an old one, and cannot wait.
template <class Kernel>
bool can_start_early(Kernel kernel) {
  static std::array<std::atomic<int>, 64> versions{};
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess || device >= static_cast<int>(versions.size()))
    return false;
  if (cudaFuncAttributes attributes{};
      versions[device] == 0 && cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess) {
    versions[device] = attributes.ptxVersion;
  }
  return versions[device] >= 90;
}
#endif

template <int Threads = block_threads, class... Parameters, class... Arguments>
cudaError_t launch_early(void (*kernel)(Parameters...), dim3 blocks, size_t shared_bytes,
                         cudaStream_t stream, const Arguments&... arguments) {
#ifdef EINFOLD_NVIDIA
  if (!is_portable(own_place) && can_start_early(kernel)) {
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{blocks, Threads, shared_bytes, stream, &early, 1};
    return cudaLaunchKernelEx(&config, kernel, arguments...);
  }
#endif
  kernel<<<blocks, Threads, shared_bytes, stream>>>(arguments...);
  return cudaGetLastError();
}

}  // namespace einfold::gpu
