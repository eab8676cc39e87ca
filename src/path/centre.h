// Moves the root of a tree, so that its two halves can run at once.
#pragma once

#include "path/goal.h"
#include "path/tree.h"

namespace einfold {

// If the result is a scalar, any tensor of a tree may be its last: the steps keep their labels and
// their flops, and only the last step changes. This returns the tree with the shortest chain of
// steps, if `model` says that this is clearly faster where only a chain pays `per_step`.
Tree centred(const Expression& expression, Tree tree, const CostModel& model);

}  // namespace einfold
