// One instruction of a formula on a block of positions, which the CPU takes as vectors.
#pragma once

#include "base/formula.h"
#include "base/sizes.h"

namespace einfold::cpu {

// Loops take this many lanes at a time, and so may run past the count to the next multiple.
inline constexpr Index lane_group = 16;

// A register's lanes, each as wide as its type. A constant has one group, which serves for all.
struct Lanes {
  const std::byte* data = nullptr;
  Index step = lane_group;  // lanes from one group to the next
};

struct LaneWork {
  formula::Instruction instruction;
  Lanes a, b, a2, b2;
  std::byte* out;
  std::byte* out2;
  Index count;
};

// Rows between memory and a register, whose type is the element's own, widened.
struct LaneMove {
  std::byte* memory;
  Index stride;  // in bytes
  std::byte* lanes;
  Index count;
  DType dtype;  // never complex
};

struct LaneLoops {
  void (*compute)(const LaneWork& work);
  void (*load)(const LaneMove& move);
  void (*store)(const LaneMove& move);
};

// The loops for the chosen instruction set.
const LaneLoops& lane_loops();

}  // namespace einfold::cpu
