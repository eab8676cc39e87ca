// What gpu/vendor.h asks of AMD's runtime.
#include <algorithm>

#include "base/errors.h"
#include "gpu/vendor.h"

namespace einfold::gpu {

std::string_view remedy_for(cudaError_t status) {
  switch (status) {
    case hipErrorNoDevice:
    case hipErrorInsufficientDriver:
      return " No AMD GPU is visible. It needs the amdgpu driver, and this user's access to "
             "/dev/kfd.";
    case hipErrorNoBinaryForGpu:
    case hipErrorInvalidDeviceFunction:
      return " Build einfold with this GPU in EINFOLD_HIP_ARCHITECTURES.";
    default: return "";
  }
}

// The runtime may be a framework's, and its structs change from one major version to the next.
int count_devices() {
  int count = 0;
  int version = 0;
  check(hipGetDeviceCount(&count), "hipGetDeviceCount");
  check(hipRuntimeGetVersion(&version), "hipRuntimeGetVersion");
  const int major = version / 10000000;
  if (major == HIP_VERSION_MAJOR) return count;
  fail_setup("this process has loaded HIP ", major, ", and the plug-in was built for HIP ",
             HIP_VERSION_MAJOR, ". Build einfold with ROCm ", major, ".");
}

// HIP takes no memory on a device for making it current, so the ordinal serves as a context.
std::intptr_t current_context() {
  int ordinal = 0;
  return hipGetDevice(&ordinal) == hipSuccess ? ordinal : 0;
}

void restore_context(std::intptr_t context) { hipSetDevice(static_cast<int>(context)); }

einfold_device_info query_model(int ordinal) {
  hipDeviceProp_t properties{};
  check(hipGetDeviceProperties(&properties, ordinal), "hipGetDeviceProperties");
  const std::string features = std::data(properties.gcnArchName);  // as in gfx90a:sramecc+:xnack-
  const std::string architecture = features.substr(0, features.find(':'));
  einfold_device_info info{};
  const std::string name = std::data(properties.name);
  (name.empty() ? architecture : name + " " + architecture)
      .copy(std::data(info.model), sizeof info.model - 1);

  // Estimates: a compute unit has 64 lanes, and the kernels may reach half of their peak.
  info.float32_flops = 64 * 1e3 * properties.multiProcessorCount * properties.clockRate;
  const bool is_for_compute = architecture.starts_with("gfx9") && architecture >= "gfx906";
  info.float64_flops = info.float32_flops / (is_for_compute ? 1.5 : 16);
  const double peak = 2e3 * properties.memoryClockRate * properties.memoryBusWidth / 8;
  info.memory_bandwidth = std::max(0.8 * peak, 100e9);  // some drivers report no memory clock
  info.shares_host_memory = properties.integrated;      // the MI300A, and processors with graphics
  if (properties.integrated != 0) info.link_bandwidth = info.memory_bandwidth / 2;
  return info;
}

// GPUs for desktops have no serial number, and share a UUID. Their places on the bus differ.
std::string uuid_bytes(int ordinal) {
  std::string bus_id(16, '\0');
  check(hipDeviceGetPCIBusId(bus_id.data(), static_cast<int>(bus_id.size()), ordinal),
        "hipDeviceGetPCIBusId");
  return bus_id;
}

bool is_pinned_at(const void* address) {
  hipPointerAttribute_t attributes{};
  // Before HIP 6, pageable memory is an error.
  if (hipPointerGetAttributes(&attributes, address) != hipSuccess) {
    hipGetLastError();
    return false;
  }
#if HIP_VERSION_MAJOR >= 6
  return attributes.type == hipMemoryTypeHost;
#else
  return attributes.memoryType == hipMemoryTypeHost;
#endif
}

cudaStream_t stream_from(void* handle) {
  return reinterpret_cast<std::uintptr_t>(handle) == 1 ? nullptr : static_cast<hipStream_t>(handle);
}

}  // namespace einfold::gpu
