// Windows: connected pieces of a tree, each an expression of its own whose operands are the
// subtrees below it. A window's steps can be reordered without changing the cost of any other step.
#pragma once

#include <functional>

#include "path/objective.h"
#include "path/random.h"

namespace einfold {

// Makes expressions of some tensors of a larger one, with their labels numbered anew.
class Excerpter {
 public:
  explicit Excerpter(std::vector<Index> extents)
      : extents_(std::move(extents)), numbers_(extents_.size(), no_label) {}

  Expression excerpt(const LabelTracker& tracker, const std::vector<int>& tensors);

  // These two refer to the latest excerpt.
  void set_output(Expression& excerpt, const Labels& labels) const;
  const Labels& originals() const { return originals_; }

 private:
  std::vector<Index> extents_;
  Labels numbers_;
  Labels originals_;
};

// Appends the steps of `part`, whose operands are `tensors`, to a tree of `operands` operands.
// Returns the number of the result.
int graft(const Tree& part, std::vector<int> tensors, int operands, Tree& whole);

// Gets a window, in which sliced labels have the extent 1, and its present tree.
using Reorder = std::function<Tree(const Expression&, Tree)>;

// Cuts the tree at random into windows of at most `max_operands`, which keep costly steps together,
// and reorders each.
Tree reorder_windows(const Expression& expression, const Tree& tree, int max_operands,
                     Generator& random, Budget& budget, const Reorder& reorder);

}  // namespace einfold
