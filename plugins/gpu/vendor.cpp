#include "gpu/vendor.h"

#include "base/errors.h"

namespace einfold::gpu {
namespace {

std::string_view remedy_for(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
      return " No NVIDIA driver is loaded, or it is older than the CUDA of this build.";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return " Build einfold with this GPU in CMAKE_CUDA_ARCHITECTURES.";
    case cudaErrorInitializationError:
      return " A process that was forked after CUDA started cannot use it: spawn it instead.";
    default: return "";
  }
}

bool is_started(int ordinal) {
  using GetState = int (*)(int, unsigned*, int*);
  static const auto get_state = [] {
    void* entry = nullptr;
    cudaGetDriverEntryPointByVersion("cuDevicePrimaryCtxGetState", &entry, 12000, cudaEnableDefault,
                                     nullptr);
    return reinterpret_cast<GetState>(entry);
  }();
  unsigned flags = 0;
  int active = 1;
  return get_state == nullptr || get_state(ordinal, &flags, &active) != 0 || active != 0;
}

}  // namespace

void check(cudaError_t status, std::string_view routine) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next launch is not blamed for it
  const std::string text =
      concat(routine, ": ", cudaGetErrorString(status), ".", remedy_for(status));
  if (status == cudaErrorMemoryAllocation) throw BudgetError(text, 0, 0);
  fail_setup(text);
}

DeviceScope::DeviceScope(int ordinal) {
  int current = 0;
  check(cudaGetDevice(&current), "cudaGetDevice");
  // Also when it seems current already: that gives a new thread the context that BLAS looks for.
  check(cudaSetDevice(ordinal), "cudaSetDevice");
  if (current != ordinal) previous_ = current;
}

DeviceScope::~DeviceScope() {
  // Device 0 is also what a thread reports that never chose one, and restoring that would start it.
  if (previous_ > 0 || (previous_ == 0 && is_started(0))) cudaSetDevice(previous_);
}

}  // namespace einfold::gpu
