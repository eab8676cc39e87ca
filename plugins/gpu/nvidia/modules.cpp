// What gpu/modules.h asks of NVIDIA's driver.
#include "gpu/modules.h"

#include <cuda.h>

#include <array>

#include "base/errors.h"
#include "gpu/nvidia/driver.h"

// The driver's function of this name.
#define EINFOLD_DRIVER(name)                                              \
  [] {                                                                    \
    static const auto found = driver_function<decltype(&(name))>(#name);  \
    if (found == nullptr) fail_setup("NVIDIA's driver lacks " #name "."); \
    return found;                                                         \
  }()

namespace einfold::gpu {
namespace {

std::string current_architecture() {
  int ordinal = 0;
  cudaDeviceProp properties{};
  check(cudaGetDevice(&ordinal), "cudaGetDevice");
  check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  return concat("sm_", properties.major, properties.minor);
}

void check_driver(CUresult status, std::string_view detail = {}) {
  if (status == CUDA_SUCCESS) return;
  if (status == CUDA_ERROR_NO_BINARY_FOR_GPU) {
    const std::string own = current_architecture();
    fail_setup("it has no code for this GPU, which is ", own, ". Build it with nvcc -arch=", own,
               ".");
  }
  const char* text = "unknown error";
  EINFOLD_DRIVER(cuGetErrorString)(status, &text);
  const bool is_ptx =
      status == CUDA_ERROR_INVALID_PTX || status == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  fail_setup(text == nullptr ? "unknown error" : text, ".", detail.empty() ? "" : " ", detail,
             is_ptx ? " Build a cubin with nvcc -arch=" + current_architecture() + "." : "");
}

// A kernel with other arguments would take the tile for addresses. Older drivers cannot tell.
bool takes_one_tile(CUfunction kernel) {
  static const auto describe = driver_function<CUresult (*)(CUfunction, size_t, size_t*, size_t*)>(
      "cuFuncGetParamInfo", 12040);
  size_t offset = 0;
  size_t size = 0;
  return describe == nullptr ||
         (describe(kernel, 0, &offset, &size) == CUDA_SUCCESS && size == sizeof(einfold_tile) &&
          describe(kernel, 1, &offset, &size) != CUDA_SUCCESS);
}

}  // namespace

void* load_module(const std::string& bytes) {
  std::array<char, 1024> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the driver takes a number.
  std::array<void*, 2> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  const CUresult status = EINFOLD_DRIVER(cuModuleLoadDataEx)(&module, bytes.c_str(), options.size(),
                                                             options.data(), values.data());
  check_driver(status, trim(log.data()));
  return module;
}

void unload_module(void* module) { EINFOLD_DRIVER(cuModuleUnload)(static_cast<CUmodule>(module)); }

void* find_kernel(void* module, const char* name) {
  CUfunction kernel = nullptr;
  const CUresult status =
      EINFOLD_DRIVER(cuModuleGetFunction)(&kernel, static_cast<CUmodule>(module), name);
  if (status == CUDA_ERROR_NOT_FOUND) fail_value("it exports no kernel of that name.");
  check_driver(status);
  if (!takes_one_tile(kernel)) fail_value("its one argument must be an einfold_tile.");
  return kernel;
}

void launch_kernel(void* kernel, TileLaunch launch, cudaStream_t stream) {
  auto* const function = static_cast<CUfunction>(kernel);
  const std::string asked = concat("It was given ", launch.threads, " threads a block, and ",
                                   launch.shared_bytes, " bytes of shared memory.");
  if (launch.shared_bytes > 0) {
    check_driver(
        EINFOLD_DRIVER(cuFuncSetAttribute)(
            function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared_bytes),
        asked);
  }
  void* argument = &launch.tile;
  check_driver(EINFOLD_DRIVER(cuLaunchKernel)(function, launch.blocks, 1, 1, launch.threads, 1, 1,
                                              launch.shared_bytes, stream, &argument, nullptr),
               asked);
}

}  // namespace einfold::gpu
