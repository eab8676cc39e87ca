// Symmetric tensors of which only the distinct elements are stored. See docs/structure.md.
//
//   const Symmetry s8 = parse_symmetry("s8");
//   const Tensor integrals = packed_tensor(input_file("eri.npy"), {n, n, n, n}, s8);
#pragma once

#include <string_view>

#include "einfold/tensor.hpp"

namespace einfold {

// A symmetry as text: groups of axes such as "0,1,2" or "0,1;2,3", or "s8", or "" for none.
EINFOLD_API Symmetry parse_symmetry(std::string_view text);
// The inverse. An exchange of groups that is not "s8" has no text, and is left out.
EINFOLD_API std::string format_symmetry(const Symmetry& symmetry);

// The shape of the distinct elements. A group is one axis, which holds i >= j >= k in C order, and
// two groups that are exchanged are packed again. Throws if the symmetry does not suit the shape.
EINFOLD_API std::vector<std::int64_t> packed_shape(const std::vector<std::int64_t>& shape,
                                                   const Symmetry& symmetry);

// The tensor whose distinct elements are `data`, which may be in memory, a file or a store. It is
// an operand, or the output of a contraction whose result has at least this symmetry.
EINFOLD_API Tensor packed_tensor(Tensor data, std::vector<std::int64_t> shape, Symmetry symmetry);

}  // namespace einfold
