// Tensors whose backing is a list of entries, in a file or in the caller's memory.
#pragma once

#include "einfold/sparse.hpp"
#include "runtime/tensors.h"

namespace einfold {

// `found` is what the file at `path` lists now. Each run opens the file anew.
Tensor sparse_file(const std::string& path, const SparseSource& found);

// Whether the tensor is sparse, and no other view of its entries than the one that it was made as.
bool is_whole_sparse(const Tensor& tensor);

// The vectors of a sparse matrix, if a device's kernels can read them as they are. Otherwise null.
const Sparse* plain_matrix_of(const Tensor& tensor);

// Equal for two sparse tensors of one type and shape that get the same plans.
Shape sparse_key(const Tensor& tensor);

// Where the caller's vectors are. For a file, the host.
DeviceId location_of_entries(const SparseSource& source);

// That tensor, with the strides of another order of its axes. A run sorts its entries by them.
Tensor sorted_by(Tensor tensor, const std::vector<Index>& strides);

// What the sorted entries of these tensors take in memory.
Index bytes_of_sparse(std::span<const Tensor> tensors);

}  // namespace einfold
