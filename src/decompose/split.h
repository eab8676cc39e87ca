// The subscripts of a decomposition, and the matrices that tensors are viewed as.
#pragma once

#include <algorithm>
#include <array>
#include <map>

#include "einfold/einfold.hpp"
#include "expr/expression.h"

namespace einfold::splitting {

// The caller's labels are their code points. Those made here are negative.
using Indices = Subscripts::Term;
using Extents = std::map<Index, Index>;
inline constexpr Index new_label = -1;

// "inputs->left,right", where the two results have only the new label in common.
struct Split {
  std::vector<Indices> inputs;
  std::array<Indices, 2> results;
};

std::shared_ptr<const Split> parse_split(std::string_view text);

// Throws unless there is one operand, and none of its labels is summed.
void require_rearrangement(const Split& split);

// After broadcasting. Throws unless the operands match the subscripts and each other.
Extents extents_of(const Split& split, const std::vector<Tensor>& operands);

Shape shape_of(const Indices& labels, const Extents& extents);
Index volume(const Indices& labels, const Extents& extents);
Indices joined(Indices first, const Indices& second);

inline bool holds(const Indices& labels, Index label) {
  return std::find(labels.begin(), labels.end(), label) != labels.end();
}

struct Labelled {
  Tensor tensor;
  Indices labels;

  Extents extents() const;
  Index stride(Index label) const;  // 0 for a label that it lacks

  // A view with the same labels in another order.
  Labelled permuted(const Indices& order) const;

  // A view whose rows and columns run over these labels, the last fastest, if the strides allow it.
  std::optional<Tensor> as_matrix(const Indices& rows, const Indices& columns) const;
};

// The inverse of as_matrix(). The matrix has strides.
Labelled unfolded(const Tensor& matrix, const Indices& rows, const Indices& columns,
                  const Extents& extents);

}  // namespace einfold::splitting
