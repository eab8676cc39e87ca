// Loads and stores: copies one tile between a tensor's storage and a dense buffer on the device.
#pragma once

#include "runtime/queues.h"
#include "runtime/usage.h"

namespace einfold {

struct Transfer {
  Direction direction;
  const Storage& storage;
  Index byte_offset;
  DType stored_type;
  DType buffer_type;
  Axes axes;  // `a` is the stride in the storage, and `c` in the buffer
  std::byte* buffer;
};

// Copies by DMA if the storage is on a peer, or is pinned and has long rows; by a kernel if it is
// on the device itself; and otherwise through pinned chunks. Earlier work of other GPUs on the tile
// must have ended. Returns the traffic.
Figures perform(Transfer transfer, QueueSet& queues, const Queue& queue, int threads);

// The traffic of perform() on `device`, for a dry run. Stripes need no memory for this.
Figures traffic_of(const Transfer& transfer, DeviceId device);

}  // namespace einfold
