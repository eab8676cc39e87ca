// A tree in which one tensor absorbs all others, as a front that passes through the network in a
// random direction. It suits lattices and circuits.
#pragma once

#include <optional>

#include "path/budget.h"
#include "path/random.h"
#include "path/tree.h"

namespace einfold {

// Nothing if the budget runs out.
std::optional<Tree> sweep_tree(const Expression& expression, Generator& random, Budget& budget);

}  // namespace einfold
