// The vendor's runtime, and its errors as exceptions.
#pragma once

#include <cstdint>
#include <optional>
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
  DeviceScope();  // for calls that need no device, since the runtime may choose one all the same
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  std::optional<std::intptr_t> previous_;
};

// What query_model() says of the current device, with its PCI link. It asks only once.
const einfold_device_info& current_model();

// What differs by more than its name. The folders nvidia/ and amd/ each define these.
std::string_view remedy_for(cudaError_t status);
int count_devices();
std::intptr_t current_context();  // of this thread; 0 if it has chosen no device
void restore_context(std::intptr_t context);
einfold_device_info query_model(int ordinal);  // all but the memory
std::string uuid_bytes(int ordinal);
bool is_pinned_at(const void* address);
cudaStream_t stream_from(void* handle);  // 1 is the default stream

#ifdef EINFOLD_NVIDIA
int most_shared_bytes();  // that a block can have on the current device
#endif

}  // namespace einfold::gpu
