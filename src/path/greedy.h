// A tree for any number of operands, in about linear time: always take the pair that shrinks most.
#pragma once

#include "path/tree.h"

namespace einfold {

Tree greedy_tree(const Expression& expression);

}  // namespace einfold
