// The order in which a graph's steps run within a limit on memory. A forward value that has no room
// until its next use is dropped, and made again from the values below it.
//
// With n loops the tape is F0 F1 ... Fn Bn ... B1 B0, the forward and backward steps by depth. Each
// iteration runs one range of it: from the F of the outermost loop that has moved, to the B of the
// outermost loop that is about to move.
#pragma once

#include "base/span.h"
#include "contract/gradient/graph.h"

namespace einfold::gradient {

struct Tape {
  struct Entry {
    int node;
    bool zeroes = false;  // it only clears the buffer in which the node is then summed
    std::array<int, 3> buffers{none, none, none};  // of what it reads, and last of what it writes
  };

  struct Buffer {
    Index bytes;
    int first;  // the entries during which it lives
    int last;
  };

  std::vector<Entry> entries{};
  std::vector<Buffer> buffers{};
  std::vector<Span> ranges{};  // for each depth, from the start of its F to the end of its B
  int recomputed = 0;          // entries that make a dropped value again
  Index peak_bytes = 0;
  double seconds = 0;
};

struct NodeCost {
  Index bytes;     // of its buffer
  double seconds;  // of its step, in all iterations together
};

// Nothing if the buffers that live at one time cannot be kept within `room` bytes.
std::optional<Tape> record_tape(const Graph& graph, std::span<const NodeCost> costs, int loops,
                                Index room);

}  // namespace einfold::gradient
