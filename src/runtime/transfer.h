// Loads and stores: copies one tile between a tensor's storage and a dense buffer on the device.
#pragma once

#include "runtime/queues.h"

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

// Copies by DMA if the storage is pinned and has long rows, and otherwise through the host's cores.
void perform(Transfer transfer, QueueSet& queues, const Queue& queue, int threads);

}  // namespace einfold
