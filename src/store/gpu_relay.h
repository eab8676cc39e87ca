// The host's access to tiles in GPUs' memory, through queues that no call owns. It serves the CPU,
// and a GPU that is no peer of the owner.
#pragma once

#include "base/span.h"
#include "store/storage.h"

namespace einfold {

struct RelayedTile {
  const Storage& storage;
  Index byte_offset;
  const Axes& axes;  // as in StoredTile
  DType stored;
  DType dense;
};

// Copies a range of the tile's elements to or from dense host memory, and waits. Pinned memory of
// the stored type is copied directly. Several threads may relay at once.
void relay(const RelayedTile& tile, Span elements, std::byte* dense, bool writing);

}  // namespace einfold
