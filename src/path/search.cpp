#include "path/search.h"

#include "path/greedy.h"
#include "path/optimal.h"

namespace einfold {

Tree quick_tree(const Expression& expression) {
  if (std::optional<Tree> optimal = optimal_tree(expression)) return *optimal;
  return greedy_tree(expression);
}

Tree find_tree(const Expression& expression, const SearchGoal& goal) {
  Tree tree = quick_tree(expression);
  tree.sliced = slice_tree(expression, tree, goal);
  return tree;
}

Labels slice_tree(const Expression& expression, const Tree& tree, const SearchGoal& goal) {
  Labels sliced = tree.sliced;
  if (!goal.max_elements) return sliced;
  LabelTracker tracker(expression);
  for (const auto& [left, right] : tree.pairs) {
    Labels rest = tracker.labels(tracker.contract(left, right));
    std::erase_if(rest, [&](Label label) { return has(sliced, label); });
    for (; !rest.empty() && expression.volume(rest) > *goal.max_elements; rest.pop_back()) {
      sliced.push_back(rest.back());
    }
  }
  std::ranges::stable_partition(sliced, [&](Label l) { return has(expression.output.labels, l); });
  return sliced;
}

}  // namespace einfold
