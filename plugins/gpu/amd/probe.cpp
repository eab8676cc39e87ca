#include "gpu/probe.h"

#include <algorithm>

#include "base/errors.h"

namespace einfold::gpu {
namespace {

// HIP has no version of the driver apart from the runtime's. Its form is as in HIP_VERSION.
void describe_runtime(RuntimeFacts* facts) {
  int devices = 0;
  int loaded = 0;
  if (hipGetDeviceCount(&devices) == hipSuccess) hipDriverGetVersion(&loaded);
  facts->runtime_version = (1000 * HIP_VERSION_MAJOR) + HIP_VERSION_MINOR;
  facts->driver_version = (loaded / 10000000 * 1000) + (loaded / 100000 % 100);
  facts->architectures = EINFOLD_ARCHITECTURES;
}

// As in gfx90a:sramecc+:xnack-
std::string without_features(const std::string& target) {
  return target.substr(0, target.find(':'));
}

// By name, since some runtimes end the process when they are asked for code that is not there.
int describe_code(int ordinal, CodeFacts* facts) {
  return guard_table([&] {
    hipDeviceProp_t properties{};
    check(hipGetDeviceProperties(&properties, ordinal), "hipGetDeviceProperties");
    const std::string name = without_features(std::data(properties.gcnArchName));
    facts->architecture = name;
    facts->is_native =
        std::ranges::count(split(EINFOLD_ARCHITECTURES, ' '), name, without_features) > 0;
    if (facts->is_native) return;
    fail_setup("this build has code for " EINFOLD_ARCHITECTURES ", and not for ", name, ".",
               remedy_for(hipErrorNoBinaryForGpu));
  });
}

}  // namespace

constexpr einfold_probe_table probe_table{
    .describe_runtime = describe_runtime,
    .library_count = 0,
    .describe_library = nullptr,
    .describe_code = describe_code,
    .can_access_peer = can_access_peer,
    .timed_event_create = timed_event_create,
    .seconds_between = seconds_between,
    .is_profiled = nullptr,
    .push_range = nullptr,
    .pop_range = nullptr,
    .count_handles = nullptr,
};

}  // namespace einfold::gpu
