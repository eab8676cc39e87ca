// The kernels of a brief job whose tensors are all used where they lie: on one device, in one
// type. They are those of compile()'s Program, found without the tiler, its model or the lowering.
#pragma once

#include "contract/schedule/piece.h"
#include "contract/schedule/precedence.h"
#include "machine/machine.h"

namespace einfold {

// All that differs between jobs with the same subscripts, types, places and options.
struct Sizes {
  std::vector<Index> extents;  // of each label
  std::vector<Index> strides;  // of each label in each operand, and last in the output

  Index& stride(int storage, Label label) { return strides[(storage * extents.size()) + label]; }
  Index stride(int storage, Label label) const {
    return strides[(storage * extents.size()) + label];
  }
};

// An offset in bytes from an operand, from the output, or from the arena, which are numbered in
// that order. A negative base stands for no tensor.
struct Address {
  int base = -1;
  Index offset = 0;
};

struct DirectProgram {
  struct Step {
    KernelSpec spec;
    std::array<Address, 3> tensors{};
    ArenaUse use{};
  };

  std::vector<Step> steps{};
  Index workspace_offset = 0;
  Index arena_bytes = 0;  // the workspace included
  double flops = 0;
  double seconds = 0;
};

// Only `sizes` gives extents and strides: those in `job` and `whole` may be another job's. Returns
// nothing if the job is not brief, needs more than negligible memory, or comes near its budget.
std::optional<DirectProgram> compile_directly(const Job& job, const Piece& whole,
                                              const Sizes& sizes, const Machine& machine);

}  // namespace einfold
