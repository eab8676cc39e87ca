// A job as one small program for each step, run a slice at a time on values in host memory or
// scratch. That is slower than a stage, but lets the host rescale every value before it is used.
#pragma once

#include "contract/schedule/program.h"

namespace einfold {

struct Stepwise {
  struct Entry {
    Value value;  // its labels are those of one slice
    Index elements = 1;
    bool in_scratch = false;
    Index offset = 0;   // in the arena, or in the scratch file
    Program program{};  // for a step; its storages are the operands, then the result
  };

  std::vector<Entry> entries;  // in the order of evaluation
  Tiling slices;
  Index sum_offset = 0;  // of the running sum of the last value
  DType sum_type{};
  Index arena_bytes = 0;
  Index scratch_bytes = 0;
  Machine machine;  // with the budgets that the arena leaves
};

// The bytes of the host's budget that the values may take.
Index stepwise_room(const Machine& machine);

// Slices more of the tree's labels until the values fit. Throws BudgetError if they never do.
// With `may_spill`, intermediates that find no room in host memory rest in scratch instead.
Stepwise compile_stepwise(const Job& job, Tree& tree, const Machine& machine, bool may_spill,
                          const Deadline& deadline);

// All steps of all slices as the stages of one program, which is to be reported and not run.
Program summary_of(const Stepwise& stepwise);

}  // namespace einfold
