// The products that take most of the two stages' time.
#pragma once

#include "linalg/routines.h"

namespace einfold::linalg::two_stage {

// c = alpha a b, or c plus that if it `accumulates`. In single precision a GPU also gets a
// workspace from what it has free, and may then take the split product.
void large_product(Worker& worker, double alpha, Matrix a, Matrix b, bool accumulates,
                   const Matrix& c);

}  // namespace einfold::linalg::two_stage
