// Moves tiles between a GPU and storage that it cannot reach itself, through pinned chunks. Each
// worker has two chunks, and fills or empties one while the other crosses the link.
#pragma once

#include <mutex>

#include "contract/schedule/program.h"
#include "store/storage.h"

namespace einfold {

// One for each direction.
class Stager {
 public:
  explicit Stager(const Device& device) : device_(device) {}

  // Memory is only pinned when a transfer needs it. No transfer may be under way.
  void reshape(StagingShape shape, bool warn_on_pin_failure);
  Index held_bytes() const { return memory_ ? shape_.bytes() : 0; }
  bool was_used() const { return used_; }

  // On return the tile has been read, and its copies are in the queue.
  void load(const StoredTile& tile, Index element_bytes, std::byte* target, const Queue& queue);

  // On return the tile has been written.
  void store(const StoredTile& tile, Index element_bytes, const std::byte* source,
             const Queue& queue);

 private:
  struct Chunk {
    std::byte* memory;
    Event copied;
    Index begin = 0;  // the elements that a store has yet to take from it
    Index end = 0;
  };

  void prepare();
  Chunk& next_chunk(int worker);

  Device device_;
  StagingShape shape_;
  std::mutex mutex_;  // resident tiles come by way of another queue than streamed ones
  Memory memory_;
  std::vector<Chunk> chunks_;
  std::vector<int> turns_;
  bool used_ = false;
  bool may_warn_ = false;
  bool is_pageable_ = false;
};

}  // namespace einfold
