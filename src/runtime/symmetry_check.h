// Checks the symmetry that a caller has promised, on a sample of the elements.
#pragma once

#include "runtime/tensors.h"

namespace einfold {

// Throws, naming two elements, if boxes of the tensor differ from their mirror images by more than
// rounding. Work on a GPU's elements must have ended. A rank's block is not checked, since no
// engine uses its symmetry.
void check_symmetry(const Tensor& tensor, const Storage& storage, std::string_view owner);

}  // namespace einfold
