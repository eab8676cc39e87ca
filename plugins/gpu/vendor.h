// The vendor's runtime, and its errors as exceptions.
#pragma once

#include <string>
#include <string_view>

#include "einfold/plugin.h"
#include "gpu/runtime.h"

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

// What differs by more than its name. The folders nvidia/ and amd/ each define these.
std::string_view remedy_for(cudaError_t status);
bool is_started(int ordinal);                  // whether this process holds memory on it already
einfold_device_info query_model(int ordinal);  // all but the memory
std::string uuid_bytes(int ordinal);
bool is_pinned_at(const void* address);
cudaStream_t stream_from(void* handle);  // 1 is the default stream

}  // namespace einfold::gpu
