// Offsets in one block of memory, for buffers with known lifetimes.
#pragma once

#include <optional>
#include <vector>

#include "base/sizes.h"

namespace einfold {

class ArenaLayout {
 public:
  // Times are from 0 up to `times`.
  explicit ArenaLayout(int times);

  // The lowest offset that is free from time `first` to time `last`, or nothing if the buffer would
  // end beyond `capacity`. Placing the largest first leaves the fewest gaps.
  std::optional<Index> place(Index bytes, Index alignment, int first, int last,
                             Index capacity = size_limit);

  Index size() const { return size_; }

 private:
  struct Range {
    Index begin, end;
  };
  using Ranges = std::vector<Range>;  // ascending, and merged where they touch

  // A segment tree over time, so that a placement looks at few lists however many buffers exist.
  // A buffer belongs to the fewest nodes that make up its lifetime.
  struct Node {
    Ranges own;
    Ranges with_descendants;
  };

  static void add(Ranges& ranges, Range range);

  // Calls visit(node, true) for the fewest nodes that make up the times, and visit(node, false) for
  // the nodes above them.
  template <class Visit>
  void for_each_node(int first, int last, const Visit& visit);

  Index size_ = 0;
  std::vector<Node> nodes_;           // node i has the children 2i and 2i + 1
  std::vector<const Ranges*> taken_;  // a member only to reuse its memory
};

}  // namespace einfold
