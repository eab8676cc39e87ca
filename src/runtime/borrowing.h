// Memory from the pool that the caller lends to this thread (einfold/memory_pool.hpp).
#pragma once

#include "device/device.h"

namespace einfold {

// What a plan may use beyond the device's free memory: the cache, or more if a pool has more.
Index obtainable_bytes(DeviceId device);

// Ready for use in any queue. Empty if the device's own memory is to serve.
Memory try_borrow(DeviceId device, Index bytes);

// Such memory is never cached, and is freed on the thread that took it.
bool is_borrowed(const Memory& memory);

}  // namespace einfold
