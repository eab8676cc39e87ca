// Checks that all ranks ask for the same factorization, and describes this rank's part of it.
#pragma once

#include "linalg/call/task.h"
#include "ranks/group.h"

namespace einfold::linalg {

struct SharedTask {
  Task whole;
  Task own;  // `whole`, with this rank's blocks as its tensors
};

// Collective. Describes the results if none are given: matrices are in blocks if any operand is.
SharedTask gather_task(Group& group, const Problem& problem, const std::vector<Tensor>& operands,
                       const std::vector<Tensor>& results, const Settings& settings);

// The task as one of that many ranks would see it, if they had its large operands in blocks.
SharedTask as_forecast(SharedTask task, int rank, int ranks);

}  // namespace einfold::linalg
