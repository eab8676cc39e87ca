// Finds the tree for an expression.
#pragma once

#include "path/tree.h"

namespace einfold {

// Optimal for few operands and greedy beyond. It is quick enough for every call.
Tree quick_tree(const Expression& expression);

}  // namespace einfold
