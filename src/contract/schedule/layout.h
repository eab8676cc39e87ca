// Chooses the order of each intermediate's labels in memory.
#pragma once

#include "contract/schedule/piece.h"

namespace einfold {

// Reorders the labels of the values that have no home, so that both the step that writes a value
// and the step that reads it run through memory in long runs, or are plain matrix products.
void choose_layouts(Piece& whole, const Job& job, const Labels& sliced, const Deadline& deadline);

// Instead keeps the order of each step's larger operand, with new labels in place of summed ones.
void inherit_layouts(Piece& whole, const Job& job);

}  // namespace einfold
