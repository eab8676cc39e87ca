// The SVD by a polar decomposition of our own, which needs no perturbation of a singular matrix.
#pragma once

#include "linalg/drivers.h"

namespace einfold::linalg {

// Needs rows >= columns. The worker holds the results, which are reduced and include the vectors.
void qdwh_svd(Worker& worker, const Input& a, const SvdResults& results);

}  // namespace einfold::linalg
