// Builds a tree from the leaves, and knows at each moment which tensors hold a label.
#pragma once

#include <vector>

#include "path/objective.h"

namespace einfold {

class TreeBuilder {
 public:
  TreeBuilder(const Expression& expression, Budget& budget);

  const std::vector<double>& bits() const { return bits_; }
  const LabelTracker& tracker() const { return tracker_; }
  const Labels& labels(int tensor) const { return tracker_.labels(tensor); }
  double size(int tensor) const { return sizes_[tensor]; }
  bool is_live(int tensor) const { return successors_[tensor] == tensor; }
  std::vector<int> live_tensors() const;

  // The live tensors that have absorbed an operand with this label.
  const std::vector<int>& holders(Label label);

  int contract(int left, int right);

  // Contracts the tensors into one, always the smallest two first.
  int contract_all(const std::vector<int>& tensors);

  // The steps so far.
  const Tree& tree() const { return tree_; }

 private:
  int current(int tensor);

  Budget& budget_;
  LabelTracker tracker_;
  std::vector<double> bits_;
  std::vector<double> sizes_;
  std::vector<int> successors_;  // a union-find forest whose roots are the live tensors
  std::vector<std::vector<int>> holders_;
  Tree tree_;
};

}  // namespace einfold
