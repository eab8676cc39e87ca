// NVIDIA's driver, reached through the runtime: a plug-in linked with it would not load without
// one.
#pragma once

#include "gpu/vendor.h"

namespace einfold::gpu {

// As it was in that version of CUDA, or null if the driver lacks it.
template <class Function>
Function driver_function(const char* name, unsigned version = 12000) {
  void* entry = nullptr;
  if (cudaGetDriverEntryPointByVersion(name, &entry, version, cudaEnableDefault, nullptr) !=
      cudaSuccess) {
    cudaGetLastError();
  }
  return reinterpret_cast<Function>(entry);
}

}  // namespace einfold::gpu
