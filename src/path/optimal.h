// The tree with the fewest multiplications, by dynamic programming over subsets of the operands.
#pragma once

#include <optional>

#include "path/tree.h"

namespace einfold {

// Nothing if there are too many operands or labels to do so within about a millisecond.
std::optional<Tree> optimal_tree(const Expression& expression);

}  // namespace einfold
