// The symmetry of a part of a network, as it follows from the operands' own and from operands that
// are the same tensor.
#pragma once

#include <array>
#include <optional>

#include "einfold/tensor.hpp"
#include "expr/expression.h"

namespace einfold {

struct OperandSymmetry {
  int twin;  // the first operand that is the same tensor, but for conjugation
  bool is_complex = false;
  bool conjugated = false;
  Symmetry declared{};
};

// Labels that a tensor may have in any order.
struct LabelGroup {
  Labels labels;

  // These two only for a group of two labels.
  bool conjugates = false;                         // the exchange conjugates the tensor
  std::vector<std::array<Label, 2>> companions{};  // pairs that are exchanged along with them
};

// The contraction of some operands over all their labels but `open`.
class Subnetwork {
 public:
  Subnetwork(const Expression& expression, std::span<const OperandSymmetry> symmetries,
             std::vector<int> operands, Labels open);

  // Disjoint groups. One with companions comes alone, and only if there is no other.
  std::vector<LabelGroup> groups() const;

  // The part of that which can be said of adjacent axes with these labels.
  Symmetry symmetry_of(const Labels& axes) const;

 private:
  class Search;

  // Whether the tensor stays as it is, or is conjugated, when these pairs of labels are exchanged.
  bool is_invariant(std::span<const std::array<Label, 2>> pairs, bool conjugates) const;
  std::optional<LabelGroup> group_with_companions(Label first, Label second, bool conjugates) const;

  const Expression& expression_;
  std::span<const OperandSymmetry> symmetries_;
  std::vector<int> operands_;
  Labels open_;
};

}  // namespace einfold
