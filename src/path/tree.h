// The order of pairwise contractions, and what it implies.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "expr/expression.h"

namespace einfold {

struct Tree {
  // Operands are the tensors 0..n-1, and each pair makes the next number.
  std::vector<std::array<int, 2>> pairs;

  // Labels that the search suggests to fix to one value at a time in the whole tree.
  Labels sliced{};
};

// Tracks which labels outlive each contraction, as a tree is built from the leaves.
class LabelTracker {
 public:
  // A label that one operand has alone, and the output lacks, is summed before any contraction.
  explicit LabelTracker(const Expression& expression);

  // Sorted.
  const Labels& labels(int tensor) const { return labels_[tensor]; }

  Labels step_labels(int left, int right) const;
  Labels result_labels(int left, int right) const;

  // Returns the number of the new tensor.
  int contract(int left, int right);

  // The same, but it forgets the labels of the two, which keeps the memory linear.
  int consume(int left, int right);

 private:
  std::vector<Labels> labels_;
  std::vector<int> holders_;  // for each label: the live tensors that have it, and the output
};

// For each label, the operands that have it.
std::vector<std::vector<int>> holders_of(const Expression& expression);

// The sum, over the pairs, of the product of the extents of all labels in the pair.
double multiplications_of(const Expression& expression, const Tree& tree);

// The elements of the largest result of a pair, in one slice.
double largest_result(const Expression& expression, const Tree& tree);

// Reads a path in the form of numpy.einsum_path. Errors name the step.
Tree tree_from_path(int operands, std::span<const std::vector<Index>> path);

}  // namespace einfold
