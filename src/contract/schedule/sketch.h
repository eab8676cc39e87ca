// The figures of a tree without a program to run it, in time and memory linear in the tree's size.
// It serves forecasts for networks that are too large or too costly to be worth compiling.
#pragma once

#include "contract/schedule/program.h"

namespace einfold {

// One stage on one device, with loops over the tree's slices and no operations.
Program sketch(const Job& job, const Tree& tree, const Machine& machine);

}  // namespace einfold
