// Offsets in one block of memory, for buffers with known lifetimes.
#pragma once

#include <optional>
#include <vector>

#include "base/sizes.h"

namespace einfold {

class ArenaLayout {
 public:
  explicit ArenaLayout(Index capacity = size_limit) : capacity_(capacity) {}

  // The lowest offset that is free from time `first` to time `last`. Placing the largest first
  // leaves the fewest gaps.
  std::optional<Index> place(Index bytes, Index alignment, int first, int last);

  Index size() const { return size_; }

 private:
  struct Allocation {
    Index begin, end;
    int first, last;
  };

  Index capacity_;
  Index size_ = 0;
  std::vector<Allocation> allocations_;  // by offset
};

}  // namespace einfold
