// What gpu/modules.h asks of AMD's runtime.
#include "gpu/modules.h"

#include <array>

#include "base/errors.h"

namespace einfold::gpu {

void* load_module(const std::string& bytes) {
  hipModule_t module = nullptr;
  const hipError_t status = hipModuleLoadData(&module, bytes.data());
  if (status == hipSuccess) return module;
  hipGetLastError();
  int ordinal = 0;
  hipDeviceProp_t properties{};
  check(hipGetDevice(&ordinal), "hipGetDevice");
  check(hipGetDeviceProperties(&properties, ordinal), "hipGetDeviceProperties");
  fail_setup(hipGetErrorString(status),
             ". For this GPU, build it with hipcc --genco --offload-arch=",
             std::data(properties.gcnArchName), ".");
}

void unload_module(void* module) { hipModuleUnload(static_cast<hipModule_t>(module)); }

void* find_kernel(void* module, const char* name) {
  hipFunction_t kernel = nullptr;
  if (hipModuleGetFunction(&kernel, static_cast<hipModule_t>(module), name) == hipSuccess) {
    return kernel;
  }
  hipGetLastError();
  fail_value("it exports no kernel of that name.");
}

// Older versions take the arguments only as one buffer.
void launch_kernel(void* kernel, TileLaunch launch, cudaStream_t stream) {
  size_t bytes = sizeof launch.tile;
  std::array<void*, 5> buffer{HIP_LAUNCH_PARAM_BUFFER_POINTER, &launch.tile,
                              HIP_LAUNCH_PARAM_BUFFER_SIZE, &bytes, HIP_LAUNCH_PARAM_END};
  check(
      hipModuleLaunchKernel(static_cast<hipFunction_t>(kernel), launch.blocks, 1, 1, launch.threads,
                            1, 1, launch.shared_bytes, stream, nullptr, buffer.data()),
      "hipModuleLaunchKernel");
}

}  // namespace einfold::gpu
