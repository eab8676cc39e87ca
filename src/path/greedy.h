// A tree for any number of operands, in about linear time: always take the pair that shrinks most.
#pragma once

#include <optional>

#include "path/budget.h"
#include "path/random.h"
#include "path/tree.h"

namespace einfold {

Tree greedy_tree(const Expression& expression);

// The same with a random measure of shrinking, and noise. Nothing if the budget runs out.
std::optional<Tree> random_greedy_tree(const Expression& expression, Generator& random,
                                       Budget& budget);

}  // namespace einfold
