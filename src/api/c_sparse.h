// The C ABI's sparse operand as a Tensor.
#pragma once

#include "einfold/sparse.h"
#include "einfold/tensor.hpp"

namespace einfold {

// `described` has the type, shape and conjugation.
Tensor with_entries(const Tensor& described, const einfold_sparse* caller);

}  // namespace einfold
