// What every entry of the tables does first: it makes its device current, and catches errors.
#pragma once

#include "base/table_guard.h"
#include "gpu/launcher.h"

namespace einfold::gpu {

inline Queue& queue_of(void* handle) { return *static_cast<Queue*>(handle); }

template <class Body>
int on_device(int ordinal, const Body& body) {
  return guard_table([&] {
    const DeviceScope scope(ordinal);
    body();
  });
}

template <class Body>
int on_any_device(const Body& body) {
  return guard_table([&] {
    const DeviceScope scope;
    body();
  });
}

// The default stream means that of the current device, so even these calls set it.
template <class Call>
int in_queue(void* handle, std::string_view routine, const Call& call) {
  const Queue& queue = queue_of(handle);
  return on_device(queue.ordinal, [&] { check(call(queue.stream), routine); });
}

}  // namespace einfold::gpu
