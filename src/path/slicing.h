// Slices for a fixed tree of any size: enough of them to fit, and their order as loops.
#pragma once

#include "path/objective.h"

namespace einfold {

// The tree's sliced labels, and more until no result exceeds the limit. This holds exactly, and
// even if the budget is spent, which only makes the choice coarser.
Labels fit_slices(const Expression& expression, Tree tree, const Objective& objective,
                  Budget& budget);

// The tree's sliced labels from the outermost loop to the innermost. Those of the output come
// first. A step is redone whenever a loop moves at or outside the deepest that it depends on.
Labels order_slices(const Expression& expression, const Tree& tree, const CostModel& model,
                    Budget& budget);

}  // namespace einfold
