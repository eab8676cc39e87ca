// What determinants share with the solver by LU.
#pragma once

#include "linalg/input.h"
#include "linalg/routines.h"

namespace einfold::linalg {

// Throws Shortage unless the worker's getrf can be trusted with a matrix of this order.
void require_getrf(const Worker& worker, Index order);

// For one matrix that no worker holds: U's diagonal, negated in the rows that were exchanged.
std::vector<Scalar> signed_diagonal_of_lu(Session& session, const Input& a, DType dtype);

}  // namespace einfold::linalg
