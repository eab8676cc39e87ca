#include "gpu/vendor.h"

#include "base/errors.h"

namespace einfold::gpu {

void check(cudaError_t status, std::string_view routine) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next launch is not blamed for it
  std::string name(routine);
#ifndef EINFOLD_NVIDIA
  if (name.starts_with("cuda")) name.replace(0, 4, "hip");  // as runtime.h does
#endif
  const std::string text = concat(name, ": ", cudaGetErrorString(status), ".", remedy_for(status));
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
