// The SVD of a matrix with few small singular values, at little more than the cost of one eigh.
#pragma once

#include "linalg/drivers.h"

namespace einfold::linalg {

// Whether all but the last eighth of the singular values are near the largest. For one member.
bool suits_deflated_svd(Worker& worker, const Input& a, DType dtype);

// Needs rows >= columns. The worker holds the results, which are reduced and include the vectors.
void deflated_svd(Worker& worker, const Input& a, const SvdResults& results);

}  // namespace einfold::linalg
