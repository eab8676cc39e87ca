// Loads and stores: one tile between its home and a dense buffer on the device.
#pragma once

#include "runtime/queues.h"

namespace einfold {

struct Transfer {
  Direction direction;
  const Storage& storage;
  Index byte_offset;
  DType stored_type;
  DType buffer_type;
  Axes axes;  // `a` is the stride at the home, and `c` in the buffer
  std::byte* buffer;
};

// By the link alone if the home is pinned and laid out for it, and otherwise with the host's help.
void perform(Transfer transfer, QueueSet& queues, const Queue& queue, int threads);

}  // namespace einfold
