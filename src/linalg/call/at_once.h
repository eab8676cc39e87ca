// The reduced SVD or QR of one small matrix on the host, straight by LAPACK. A dry run and a
// session would take as long as the factorization.
#pragma once

#include "einfold/linalg.hpp"
#include "machine/machine.h"
#include "runtime/usage.h"

namespace einfold::linalg {

// The tensors have the types and shapes that describe() gives. Returns nothing, and has written
// nothing, if the job needs factorize(): to be scaled, to be refused, or to fall back.
std::optional<Usage> factor_at_once(Operation operation, const Tensor& a,
                                    std::span<const Tensor> results, const Machine& machine);

}  // namespace einfold::linalg
