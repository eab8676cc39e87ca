// Chooses the order of each intermediate's labels in memory.
#pragma once

#include "schedule/piece.h"

namespace einfold {

// Reorders the labels of the values that have no home, so that steps are matrix products of the
// data as it lies, and need no permutation.
void choose_layouts(Piece& whole, const Expression& expression);

}  // namespace einfold
