// What gpu/vendor.h asks of NVIDIA's runtime.
#include <cstring>

#include "gpu/nvidia/driver.h"

namespace einfold::gpu {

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
  static const auto get_state = driver_function<GetState>("cuDevicePrimaryCtxGetState");
  unsigned flags = 0;
  int active = 1;
  return get_state == nullptr || get_state(ordinal, &flags, &active) != 0 || active != 0;
}

// The share of the peak rate that cuBLAS reaches.
constexpr double attainable = 0.8;

einfold_device_info query_model(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    check(cudaDeviceGetAttribute(&value, which, ordinal), "cudaDeviceGetAttribute");
    return static_cast<double>(value);
  };
  einfold_device_info info{};
  std::memcpy(std::data(info.model), std::data(properties.name), sizeof info.model - 1);
  const int generation = (properties.major * 10) + properties.minor;
  const double lanes = generation <= 80 ? 64 : 128;
  info.float32_flops = attainable * 2 * lanes * properties.multiProcessorCount *
                       attribute(cudaDevAttrClockRate) * 1e3;
  // Where double precision is at half the rate, tensor cores double it again.
  const double ratio = attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio);
  info.float64_flops = info.float32_flops * (ratio <= 2 ? 1.1 : 1 / ratio);
  info.memory_bandwidth =
      0.9 * 2 * attribute(cudaDevAttrMemoryClockRate) * 1e3 * properties.memoryBusWidth / 8;
  info.is_hopper = generation == 90 ? 1 : 0;
  return info;
}

std::string uuid_bytes(int ordinal) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  return {std::begin(properties.uuid.bytes), std::end(properties.uuid.bytes)};
}

bool is_pinned_at(const void* address) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, address), "cudaPointerGetAttributes");
  return attributes.type == cudaMemoryTypeHost;
}

cudaStream_t stream_from(void* handle) { return static_cast<cudaStream_t>(handle); }

}  // namespace einfold::gpu
