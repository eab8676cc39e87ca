// Estimates a tree's figures without compiling, in time and memory linear in the tree's size.
// Forecasts use a sketch for networks that are too large or too costly to be worth compiling.
#pragma once

#include "contract/schedule/program.h"

namespace einfold {

// One stage on one device, with loops over the tree's slices and no operations.
Program sketch(const Job& job, const Tree& tree, const Machine& machine);

}  // namespace einfold
