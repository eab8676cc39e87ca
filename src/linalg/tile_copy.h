// One copy between a device's memory and a home elsewhere, in any strides.
#pragma once

#include <span>

#include "linalg/matrix.h"
#include "runtime/queues.h"

namespace einfold::linalg {

// The axes of a copy, with `a` the stride in the first matrix and `c` in the second.
Axes axes_of(const Matrix& first, const Matrix& second);

// The link moves a tile only if it is dense on the device, and in the order of its home. Any other
// is reordered or conjugated on the device, a piece at a time, in a buffer for transit.
struct TileCopy {
  Direction direction;
  Matrix home;
  Matrix tile;

  bool needs_transit() const;
  void perform(QueueSet& queues, const Queue& queue, std::span<std::byte> transit,
               int threads) const;

  // A small one, in the compute queue. Returns whether that is known to be idle now.
  bool perform_briefly(QueueSet& queues, std::span<std::byte> transit, int threads) const;
};

}  // namespace einfold::linalg
