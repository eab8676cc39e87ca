// Splits a batch among the ranks, so that each member is factored by a single rank.
#pragma once

#include "linalg/call/task.h"
#include "linalg/ranks/team.h"

namespace einfold::linalg {

// What one rank can reach of an operand or a result.
struct HeldTensor {
  TensorView part;  // with all the axes of the batch, along which an operand may repeat
  Shape core;       // the shape of one whole member
  bool is_block;
  bool conjugated;
  bool is_shared_file;  // a file that every rank can open
};

// Runs each rank's share as one process would, in rounds of a bounded size. `tensors` are the
// operands and then the results.
void deal_members(spmd::Team& team, const Task& task, std::span<const HeldTensor> tensors);

}  // namespace einfold::linalg
