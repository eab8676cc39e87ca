// Moves tiles from and to a caller's store, in boxes that follow its chunks.
#pragma once

#include "einfold/store.hpp"
#include "runtime/transfer.h"

namespace einfold {

// A store in use by a call. All of the call's stores can share one buffer, since only the calling
// thread touches the buffer.
struct OpenStore {
  const Store& store;
  std::span<std::byte> buffer;  // for one box
};

// perform() for a store. A TaskGroup's thread passes each box to the calling thread, and waits.
void perform_with_store(const Transfer& transfer, QueueSet& queues, const Queue& queue,
                        int threads);

// Copies the whole store to a file in C order (Direction::load), or the file to the store.
void copy_store(const OpenStore& open, const Storage& file, Direction direction,
                const std::function<bool()>& should_stop);

}  // namespace einfold
