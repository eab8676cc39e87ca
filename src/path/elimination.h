// A tree from an order in which to sum the labels. It suits graphical models, whose labels have
// many holders.
#pragma once

#include <optional>

#include "path/budget.h"
#include "path/random.h"
#include "path/tree.h"

namespace einfold {

// Always sums the label that leaves the smallest or least grown tensor, with noise. Nothing if
// the budget runs out.
std::optional<Tree> elimination_tree(const Expression& expression, Generator& random,
                                     Budget& budget);

}  // namespace einfold
