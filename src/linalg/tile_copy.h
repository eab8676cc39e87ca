// One copy between a device's memory and a home elsewhere, in any strides.
#pragma once

#include <span>

#include "linalg/matrix.h"
#include "runtime/queues.h"

namespace einfold::linalg {

// The axes of a copy, with `a` the stride in the first matrix and `c` in the second.
Axes axes_of(const Matrix& first, const Matrix& second);

// A transfer needs the tile dense on the device, and in the same order as its home. Otherwise the
// tile is reordered or conjugated on the device, a piece at a time, in the `transit` buffer.
struct TileCopy {
  Direction direction;
  Matrix home;
  Matrix tile;

  bool needs_transit() const;
  void perform(QueueSet& queues, const Queue& queue, std::span<std::byte> transit,
               int threads) const;

  // Performs a small copy in the compute queue. Returns whether that queue is known to be idle.
  bool perform_briefly(QueueSet& queues, std::span<std::byte> transit, int threads) const;
};

}  // namespace einfold::linalg
