#include "gpu/vendor.h"

#include <array>
#include <map>
#include <mutex>

#include "base/errors.h"
#include "device/gpu/card.h"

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

// The context is restored, and not the device: a thread that never chose one reports device 0, and
// setting that would start it.
DeviceScope::DeviceScope(int ordinal) {
  const std::intptr_t context = current_context();
  // Also when it seems current already: that gives a new thread the context that BLAS looks for.
  check(cudaSetDevice(ordinal), "cudaSetDevice");
  if (context != 0 || ordinal != 0) previous_ = context;
}

DeviceScope::DeviceScope() : previous_(current_context()) {}

DeviceScope::~DeviceScope() {
  if (previous_ && *previous_ != current_context()) restore_context(*previous_);
}

const einfold_device_info& current_model() {
  static std::mutex mutex;
  static auto& models = *new std::map<int, einfold_device_info>;  // asking takes milliseconds
  int ordinal = 0;
  check(cudaGetDevice(&ordinal), "cudaGetDevice");
  const std::scoped_lock lock(mutex);
  if (const auto found = models.find(ordinal); found != models.end()) return found->second;
  einfold_device_info info = query_model(ordinal);
  std::array<char, 32> bus_id{};
  if (cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), ordinal) == cudaSuccess) {
    if (info.link_bandwidth == 0) info.link_bandwidth = pci_bandwidth(bus_id.data());
  } else {
    cudaGetLastError();
  }
  apply_pose(info);
  return models[ordinal] = info;
}

}  // namespace einfold::gpu
