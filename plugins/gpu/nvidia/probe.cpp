#include "gpu/probe.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <cstdlib>

#include "gpu/nvidia/empty_kernel.h"

namespace einfold::gpu {
namespace {

// CUDA's own form is 1000 * major + 10 * minor.
constexpr int plain_version(int version) { return (version / 1000 * 1000) + (version % 1000 / 10); }

void describe_runtime(RuntimeFacts* facts) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  facts->runtime_version = plain_version(CUDART_VERSION);
  facts->driver_version = plain_version(driver);
  facts->architectures = EINFOLD_ARCHITECTURES;
}

int describe_library(int index, LibraryFacts* facts) {
  facts->name = index == 0 ? "cuBLAS" : "cuSOLVER";
  facts->purpose = index == 0 ? "large products and factorizations" : "factorizations";
  return guard_table([&] {
    const SharedLibrary& library = index == 0 ? blas_library() : solver_library();
    const auto get_property = library.find<int (*)(libraryPropertyType, int*)>(
        index == 0 ? "cublasGetProperty" : "cusolverGetProperty");
    std::vector<int> parts;
    for (const libraryPropertyType part : {MAJOR_VERSION, MINOR_VERSION, PATCH_LEVEL}) {
      get_property(part, &parts.emplace_back());
    }
    facts->version = join(parts, ".");
    facts->path = library.path();
  });
}

// The driver also reports code that it has compiled from PTX as a binary.
bool is_machine_code(const cudaFuncAttributes& code) {
  const auto is_real = [&](const std::string& name) {
    const bool is_keyword = name.find_first_of("0123456789") != 0;  // such as "native"
    return is_keyword ||
           (name.starts_with(concat(code.binaryVersion)) && !name.ends_with("virtual"));
  };
  return code.ptxVersion == code.binaryVersion &&
         std::ranges::any_of(split(EINFOLD_ARCHITECTURES, ' '), is_real);
}

int describe_code(int ordinal, CodeFacts* facts) {
  return on_device(ordinal, [&] {
    const auto attribute = [&](cudaDeviceAttr which) {
      int value = 0;
      check(cudaDeviceGetAttribute(&value, which, ordinal), "cudaDeviceGetAttribute");
      return value;
    };
    const std::string name = concat("sm_", attribute(cudaDevAttrComputeCapabilityMajor),
                                    attribute(cudaDevAttrComputeCapabilityMinor));
    facts->architecture = name;
    cudaFuncAttributes code{};
    check(describe_empty_kernel(code), concat("code for " EINFOLD_ARCHITECTURES " on ", name));
    facts->is_native = is_machine_code(code);
  });
}

nvtxDomainHandle_t range_domain() {
  static nvtxDomainHandle_t domain = nvtxDomainCreateA("einfold");
  return domain;
}

void push_range(const char* name) {
  nvtxEventAttributes_t range{};
  range.version = NVTX_VERSION;
  range.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  range.messageType = NVTX_MESSAGE_TYPE_ASCII;
  range.message.ascii = name;
  nvtxDomainRangePushEx(range_domain(), &range);
}

}  // namespace

constexpr einfold_probe_table probe_table{
    .describe_runtime = describe_runtime,
    .library_count = 2,
    .describe_library = describe_library,
    .describe_code = describe_code,
    .can_access_peer = can_access_peer,
    .timed_event_create = timed_event_create,
    .seconds_between = seconds_between,
    // That variable is how a profiler attaches to NVTX.
    .is_profiled = [] { return std::getenv("NVTX_INJECTION64_PATH") != nullptr; },
    .push_range = push_range,
    .pop_range = [] { nvtxDomainRangePop(range_domain()); },
    .count_handles = nullptr,
};

}  // namespace einfold::gpu
