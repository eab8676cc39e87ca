// A sparse operand: the coordinates and values of its entries. See docs/structure.md.
//
//   const Tensor a = sparse_tensor({.shape = {m, n}, .values = values, .indices = {rows,
//   columns}});
#pragma once

#include <optional>

#include "einfold/tensor.hpp"

namespace einfold {

// The vectors are all in host memory, or all on one GPU, with any stride. They are not copied, and
// each run reads them. Entries may come in any order, and those with the same indices add up.
struct Sparse {
  std::vector<std::int64_t> shape{};
  Tensor values{};                // one for each entry, of the tensor's type
  std::vector<Tensor> indices{};  // for each axis, integers of any type: one for each entry

  // The entries are grouped along this axis, and its vector has extent + 1 numbers: where each
  // group starts, and where the last one ends. It is 0 for CSR, and 1 for CSC.
  std::optional<int> compressed_axis{};

  int first_index = 0;  // or 1, which those starts then count from too
};

// It serves as an operand wherever a file does. Throws if the vectors do not suit each other.
EINFOLD_API Tensor sparse_tensor(Sparse sparse);

}  // namespace einfold
