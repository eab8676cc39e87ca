// A formula as the CPU runs it: a list of loops over a block of lanes. A formula computes in 64
// bits, but here each value has the narrowest lanes that hold it, so that vectors take more.
#pragma once

#include <vector>

#include "device/cpu/lanes/loops.h"

namespace einfold::cpu {

struct LaneStep {
  enum class Does : std::uint8_t { load, store, compute, fold_rows };

  Does does = Does::compute;
  formula::Op op = formula::Op::copy;
  formula::Type type = formula::Type::integer;
  std::array<int, 4> in{};  // the slots of a, b, a2 and b2: registers first, and then constants
  std::array<int, 2> out{};
  LaneLoop loop = nullptr;
  void* function = nullptr;

  MoveLoop move = nullptr;
  int operand = 0;
  Index offset = 0;  // of the part within an element
  Index size = 0;    // of a lane

  // A load may leave contiguous lanes in memory, and a loop may write those of the next store.
  bool may_use_memory = false;
  bool may_be_uniform = false;       // every reader of the load takes lanes with the step 0
  bool feeds_only_rows = false;      // its readers are row loops, which never run past the count
  bool gives_row_positions = false;  // and they take it as their positions
};

struct LaneProgram {
  struct Constant {
    alignas(group_bytes) std::array<formula::Word, group_bytes> lanes;
  };
  struct Operand {
    Index unit = 0;  // what a stride of 1 adds to its address; 0 if it is not used
    bool is_folded = false;
  };

  std::vector<LaneStep> steps;
  int body = 0;  // where the sections begin. The folds end the body.
  int results = 0;
  std::vector<Constant> constants;
  std::array<Operand, formula::most_operands> operands{};
  int registers = 0;
  Index block = 0;  // lanes at a time
  Index group = 0;  // the most lanes that a loop takes at once; a power of 2
  bool folds_rows = false;
};

// Reads the sweep's code, and the types of its operands. With `folds_rows`, lanes
// run along the reduced positions, and else along the kept ones.
LaneProgram compile_lanes(const formula::Sweep& sweep, bool folds_rows);

}  // namespace einfold::cpu
