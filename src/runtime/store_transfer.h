// Moves tiles from and to a caller's store, in boxes that follow its chunks.
#pragma once

#include "einfold/store.hpp"
#include "runtime/transfer.h"

namespace einfold {

// A store while a call uses it. All of the call's stores share one buffer, since only the calling
// thread touches that.
struct OpenStore {
  const Store& store;
  std::span<std::byte> buffer;  // for one box
};

// As perform(), from any thread.
void perform_with_store(const Transfer& transfer, QueueSet& queues, const Queue& queue,
                        int threads);

// Loads all of the store into a file, in C order, or stores all of it from there.
void copy_store(const OpenStore& open, const Storage& file, Direction direction,
                const std::function<bool()>& should_stop);

}  // namespace einfold
