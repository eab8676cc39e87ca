// The vendor's runtime, and its errors as exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace einfold::gpu {

// Throws, naming the routine, unless `status` is success.
void check(cudaError_t status, std::string_view routine);

// Makes a device current, and restores the caller's: frameworks rely on theirs.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int previous_ = -1;
};

}  // namespace einfold::gpu
