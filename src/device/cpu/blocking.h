// How a packed product is cut: into blocks for the caches, and into panels for the registers.
#pragma once

#include "device/cpu/boxes.h"
#include "device/cpu/isa.h"

namespace einfold::cpu {

// A thread with less workspace than this packs on its stack.
inline constexpr Index stack_packing_bytes = 32 * KiB;

// Vectors run along m. Where that is better done along the spec's n, a and b change places.
struct Blocking {
  explicit Blocking(const KernelSpec& spec);

  // Of one matrix of a packed block.
  Index a_bytes() const { return round_up(m.volume(), panel_rows) * k.volume() * element_bytes; }
  Index b_bytes() const { return round_up(n.volume(), panel_columns) * k.volume() * element_bytes; }

  Index thread_bytes() const {
    return round_up(batch.volume() * (a_bytes() + b_bytes()), line_bytes);
  }
  Index tasks() const { return batch.count() * n.count() * row_parts; }
  bool packs_on_stack() const { return thread_bytes() <= stack_packing_bytes; }

  const Isa* isa;
  const TileKernels* kernels;
  Index element_bytes;
  int threads;
  bool swapped = false;
  Index panel_rows = 0, panel_columns = 0;
  Boxes batch, m, n, k;
  Index limit_bytes = 0;  // the workspace a thread needs for the limits on these boxes to hold
  Index row_parts = 1;    // tasks that share a block of b, each with a range of the boxes of m
};

}  // namespace einfold::cpu
