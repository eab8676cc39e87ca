// Each rank's tensors -> the factorization that all are to make, and this rank's part in it.
#pragma once

#include "linalg/call/task.h"
#include "ranks/group.h"

namespace einfold::linalg {

struct SharedTask {
  Task whole;
  Task own;  // the same but for its tensors, which are this rank's
};

// Collective. With no results it describes them: matrices are blocks if an operand is.
SharedTask gather_task(Group& group, const Problem& problem, const std::vector<Tensor>& operands,
                       const std::vector<Tensor>& results, const Settings& settings);

}  // namespace einfold::linalg
