// The SVD by one-sided Jacobi on many of a GPU's multiprocessors. It takes any spectrum.
#pragma once

#include "linalg/drivers.h"

namespace einfold::linalg {

bool jacobi_svd_wins(const Worker& worker, const Input& a, DType dtype);

// Needs rows >= columns. The worker holds the results, which are reduced.
void jacobi_svd(Worker& worker, const Input& a, const SvdResults& results);

}  // namespace einfold::linalg
