// The cheapest tree, by dynamic programming over subsets of the operands. The work is 3^n.
#pragma once

#include <optional>

#include "path/objective.h"

namespace einfold {

// The tree with the fewest multiplications. Nothing if that would take over about a millisecond.
std::optional<Tree> optimal_tree(const Expression& expression);

// The cheapest tree in which no tensor before the result exceeds the limit, unsliced. Nothing if
// there is none, or if the sizes overflow a double.
std::optional<Tree> optimal_tree(const Expression& expression, const Objective& objective);

// The work of optimal_tree(), in the units of budget.h.
inline double optimal_work(int operands) { return 40 + (std::pow(3, operands) / 25); }

}  // namespace einfold
