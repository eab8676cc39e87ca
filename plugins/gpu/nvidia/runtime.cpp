// What gpu/vendor.h asks of NVIDIA's runtime.
#include <dlfcn.h>

#include <cstring>

#include "base/loader.h"
#include "device/gpu/card.h"
#include "gpu/vendor.h"

namespace einfold::gpu {
namespace {

// Straight from the driver, since a call of the runtime's may itself choose a context.
template <class Argument>
auto context_function(const char* name) {
  void* driver = open_library("libcuda.so.1").handle;
  return reinterpret_cast<int (*)(Argument)>(driver == nullptr ? nullptr : dlsym(driver, name));
}

}  // namespace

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

int count_devices() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "cudaGetDeviceCount");
  return count;
}

std::intptr_t current_context() {
  static const auto get = context_function<std::intptr_t*>("cuCtxGetCurrent");
  std::intptr_t context = 0;
  return get != nullptr && get(&context) == 0 ? context : 0;
}

void restore_context(std::intptr_t context) {
  static const auto set = context_function<std::intptr_t>("cuCtxSetCurrent");
  if (set != nullptr) set(context);
}

int most_shared_bytes() {
  static const bool is_posing = poses_as_turing();
  int ordinal = 0;
  int bytes = turing_shared_bytes;
  if (is_posing) return bytes;
  check(cudaGetDevice(&ordinal), "cudaGetDevice");
  check(cudaDeviceGetAttribute(&bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal),
        "cudaDeviceGetAttribute");
  return bytes;
}

// NVLink between a Grace and its GPU has 450 GB/s each way. This share of it is an estimate.
constexpr double coherent_link_bandwidth = 300e9;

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
  // The H20 and the H800 are Hopper with a small part of the float64 rate, and only names tell.
  const std::string_view name = std::data(info.model);
  const bool is_cut = generation == 90 && name.find("H100") == std::string_view::npos &&
                      name.find("H200") == std::string_view::npos;
  const double ratio = is_cut ? 32 : attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio);
  // On these two, tensor cores double the rate of float64 again.
  const bool is_doubled = ratio <= 2 && (generation == 80 || generation == 90);
  info.float64_flops = info.float32_flops * (is_doubled ? 1.1 : 1 / ratio);
  info.memory_bandwidth =
      0.9 * 2 * attribute(cudaDevAttrMemoryClockRate) * 1e3 * properties.memoryBusWidth / 8;
  info.is_hopper = generation == 90 ? 1 : 0;
  // A GH200 or GB200 has memory of its own, which Linux lists as the host's too.
  const bool is_coherent = properties.pageableMemoryAccessUsesHostPageTables != 0;
  if (is_coherent) info.link_bandwidth = coherent_link_bandwidth;
  if (properties.integrated != 0) info.link_bandwidth = info.memory_bandwidth / 2;
  info.shares_host_memory = is_coherent || properties.integrated != 0 ? 1 : 0;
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
