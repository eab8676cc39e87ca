// A tree from the top down: the last step joins the two sides of a light cut, and so on in each.
#pragma once

#include <optional>

#include "path/budget.h"
#include "path/random.h"
#include "path/tree.h"

namespace einfold {

// The balance of the cuts is random. Nothing if the budget runs out.
std::optional<Tree> bisection_tree(const Expression& expression, Generator& random, Budget& budget);

}  // namespace einfold
