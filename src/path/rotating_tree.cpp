#include "path/rotating_tree.h"

namespace einfold {

RotatingTree::RotatingTree(const Expression& expression, const Tree& tree)
    : words_((count_of(expression.extents) / word_bits) + 1),
      nodes_(expression.inputs.size() + tree.pairs.size()),
      rows_(nodes_.size() * words_),
      full_bits_(label_bits(expression)),
      bits_(label_bits(expression, tree.sliced)),
      sliced_(tree.sliced),
      overlaps_(words_) {
  LabelTracker tracker(expression);
  for (int node = 0; node <= root(); ++node) {
    if (node >= operands()) {
      const auto [left, right] = nodes_[node].children = tree.pairs[node - operands()];
      nodes_[left].parent = nodes_[right].parent = node;
      nodes_[node].products = bits_of(tracker.step_labels(left, right), bits_);
      tracker.contract(left, right);
    }
    nodes_[node].size = bits_of(tracker.labels(node), bits_);
    for (const Label label : tracker.labels(node)) {
      rows_[offset(node) + (label / word_bits)] |= Word{1} << (label % word_bits);
    }
  }
}

void RotatingTree::slice(Label label) {
  sliced_.push_back(label);
  set_bits(label, 0);
}

void RotatingTree::unslice(Label label) {
  std::erase(sliced_, label);
  set_bits(label, full_bits_[label]);
}

void RotatingTree::set_bits(Label label, double bits) {
  const double change = bits - bits_[label];
  bits_[label] = bits;
  for (int node = 0; node <= root(); ++node) {
    if (!holds(node, label)) continue;
    nodes_[node].size += change;
    if (node == root()) continue;
    Node& step = nodes_[nodes_[node].parent];
    if (step.children[0] == node || !holds(step.children[0], label)) step.products += change;
  }
}

Tree RotatingTree::tree() const {
  std::vector<int> steps;
  for (std::vector<int> stack{root()}; !stack.empty();) {
    const int node = stack.back();
    stack.pop_back();
    if (node < operands()) continue;
    steps.push_back(node);
    stack.insert(stack.end(), nodes_[node].children.begin(), nodes_[node].children.end());
  }
  std::ranges::reverse(steps);
  std::vector<int> numbers(nodes_.size());
  const auto number = [&](int node) { return node < operands() ? node : numbers[node]; };
  Tree tree{{}, sliced_};
  for (const int step : steps) {
    const auto [left, right] = nodes_[step].children;
    numbers[step] = operands() + count_of(tree.pairs);
    tree.pairs.push_back({number(left), number(right)});
  }
  return tree;
}

}  // namespace einfold
