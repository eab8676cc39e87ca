// One copy between a device's memory and a home elsewhere, in any strides.
#pragma once

#include <span>

#include "linalg/matrix.h"
#include "runtime/queues.h"
#include "runtime/usage.h"

namespace einfold::linalg {

// Copies within a device's memory, between any strides and types. It ignores conjugation.
void convert(const Device& device, const Queue& queue, const Matrix& from, const Matrix& to,
             int threads);

// A transfer needs the tile dense on the device, and in the same order as its home. Otherwise the
// tile is reordered or conjugated on the device, a piece at a time, in the `transit` buffer.
class TileCopy {
 public:
  TileCopy(Direction direction, const Matrix& home, const Matrix& tile);

  bool needs_transit() const;
  Figures traffic(DeviceId device) const;
  void perform(QueueSet& queues, const Queue& queue, std::span<std::byte> transit,
               int threads) const;

  // Performs a small copy in the compute queue. Returns whether that queue is known to be idle.
  bool perform_briefly(QueueSet& queues, std::span<std::byte> transit, int threads) const;

 private:
  Direction direction_;
  Matrix home_, tile_;  // with their axes sorted by rising stride in the home
};

}  // namespace einfold::linalg
