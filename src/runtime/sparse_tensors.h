// Tensors whose backing is a list of entries, in a file or in the caller's memory.
#pragma once

#include "runtime/tensors.h"

namespace einfold {

// `found` is what the file at `path` lists now. Each run opens the file anew.
Tensor sparse_file(const std::string& path, const SparseSource& found);

// What the sorted entries of these tensors take in memory.
Index bytes_of_sparse(std::span<const Tensor> tensors);

}  // namespace einfold
