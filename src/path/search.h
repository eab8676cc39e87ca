// Finds the tree for an expression, and the labels to slice in it.
#pragma once

#include "path/goal.h"
#include "path/tree.h"

namespace einfold {

// Optimal for few operands and greedy beyond. This is quick enough for every call.
Tree quick_tree(const Expression& expression);

// The cheapest tree that the goal's effort finds. Its sliced labels are in the order of a loop
// nest, outermost first: those of the output, then the others so that the most work is hoisted.
Tree find_tree(const Expression& expression, const SearchGoal& goal);

// The same, for a caller that has the quick tree already.
Tree find_tree(const Expression& expression, const SearchGoal& goal, Tree quick);

// The labels to slice in a tree that must stay as it is, in the same order. They include those
// that the tree slices already.
Labels slice_tree(const Expression& expression, const Tree& tree, const SearchGoal& goal);

}  // namespace einfold
