// The SVD by a polar decomposition of our own, which needs no perturbation of a singular matrix.
#pragma once

#include "linalg/drivers.h"

namespace einfold::linalg {

// Of a matrix that is not wide, into reduced results with vectors that the worker holds.
void qdwh_svd(Worker& worker, const Input& a, const SvdResults& results);

}  // namespace einfold::linalg
