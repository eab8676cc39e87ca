// The table for the doctor and for traces. The folders nvidia/ and amd/ each define it.
#pragma once

#include "base/probe_table.h"
#include "gpu/entry.h"

namespace einfold::gpu {

extern const einfold_probe_table probe_table;

inline int can_access_peer(int ordinal, int peer, bool* can) {
  return guard_table([&] {
    int answer = 0;
    check(cudaDeviceCanAccessPeer(&answer, ordinal, peer), "cudaDeviceCanAccessPeer");
    *can = answer != 0;
  });
}

inline int timed_event_create(int ordinal, void** handle) {
  return on_device(ordinal, [&] {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, 0), "cudaEventCreate");
    *handle = event;
  });
}

inline int seconds_between(void* first, void* second, double* seconds) {
  return on_any_device([&] {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, static_cast<cudaEvent_t>(first),
                               static_cast<cudaEvent_t>(second)),
          "cudaEventElapsedTime");
    *seconds = 1e-3 * milliseconds;
  });
}

}  // namespace einfold::gpu
