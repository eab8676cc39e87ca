// Moves tiles between a GPU and storage that it cannot reach itself, through pinned chunks. Each
// worker has two chunks, and fills or empties one while the other crosses the link.
#pragma once

#include <mutex>

#include "runtime/allowance.h"
#include "store/storage.h"

namespace einfold {

// A Stager serves one direction: either loads or stores.
class Stager {
 public:
  explicit Stager(const Device& device) : device_(device) {}

  // Memory is only pinned when a transfer needs it. No transfer may be under way.
  void reshape(StagingShape shape, bool warn_on_pin_failure);
  Index used_bytes() const { return used_ && memory_ ? shape_.bytes() : 0; }

  // The tile in device memory: dense if `axes` is empty, or else with the strides `c` of `axes`.
  struct Buffer {
    std::byte* data;
    Index element_bytes;
    Axes axes{};
  };

  // On return the tile has been read, and its copies are in the queue.
  void load(const StoredTile& tile, const Buffer& target, const Queue& queue);
  // On return the tile has been written.
  void store(const StoredTile& tile, const Buffer& source, const Queue& queue);

 private:
  struct Chunk {
    std::byte* memory;
    Event copied;
    Index begin = 0;  // [begin, end): the elements that store() has yet to write out
    Index end = 0;
  };

  void prepare();
  Chunk& next_chunk(int worker);

  Device device_;
  StagingShape shape_;
  std::mutex mutex_;  // resident and streamed tiles use one stager from different queues
  Memory memory_;
  std::vector<Chunk> chunks_;
  std::vector<int> current_;  // for each worker, which of its two chunks it used last
  bool used_ = false;
  bool may_warn_ = false;
  bool is_pageable_ = false;
};

}  // namespace einfold
