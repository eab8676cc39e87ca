#include "path/centre.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace einfold {
namespace {

// Large steps run at other speeds once their tensors swap roles, so a small gain is not trusted.
constexpr double least_speedup = 1.1;

// The same tree, ending with the product of `centre` and all the rest.
Tree rooted_at(const Tree& tree, const std::vector<int>& parents, int centre) {
  const int operands = count_of(tree.pairs) + 1;
  const int root = count_of(parents) - 1;
  std::vector<int> path{centre};
  while (path.back() != root) path.push_back(parents[path.back()]);

  Tree result{.pairs = {}, .sliced = tree.sliced};
  std::vector<int> numbers(parents.size());
  std::iota(numbers.begin(), numbers.begin() + operands, 0);
  const auto add = [&](int left, int right) {
    result.pairs.push_back({left, right});
    return operands + count_of(result.pairs) - 1;
  };
  for (int tensor = operands; tensor < root; ++tensor) {
    if (std::ranges::binary_search(std::span(path).subspan(1), tensor)) continue;
    const auto [left, right] = tree.pairs[tensor - operands];
    numbers[tensor] = add(numbers[left], numbers[right]);
  }
  const auto beside = [&](int position) {
    const auto [left, right] = tree.pairs[path[position + 1] - operands];
    return numbers[left == path[position] ? right : left];
  };
  int rest = beside(count_of(path) - 2);
  for (int position = count_of(path) - 3; position >= 0; --position)
    rest = add(rest, beside(position));
  add(numbers[centre], rest);
  return result;
}

}  // namespace

Tree centred(const Expression& expression, Tree tree, const CostModel& model) {
  if (!expression.output.labels.empty() || tree.pairs.empty()) return tree;
  const int operands = count_of(expression.inputs);
  const int root = (2 * operands) - 2;
  std::vector<int> parents(root + 1);
  std::vector<int> below(root + 1);  // the longest chain that makes each tensor
  std::vector<double> elements(root + 1);
  double work = 0;
  LabelTracker tracker(expression);
  for (int tensor = operands; tensor <= root; ++tensor) {
    const auto [left, right] = tree.pairs[tensor - operands];
    below[tensor] = 1 + std::max(below[left], below[right]);
    for (const int child : {left, right}) {
      parents[child] = tensor;
      elements[child] = expression.volume(tracker.labels(child));
      work += 2 * model.per_element * elements[child];
    }
    if (tensor == root) break;
    work += model.per_multiplication * expression.volume(tracker.step_labels(left, right));
    tracker.consume(left, right);
  }
  std::vector<int> above(root + 1);  // the longest chain that makes all the rest
  for (int tensor = root; tensor >= operands; --tensor) {
    const auto [left, right] = tree.pairs[tensor - operands];
    above[left] = tensor == root ? below[right] : 1 + std::max(above[tensor], below[right]);
    above[right] = tensor == root ? below[left] : 1 + std::max(above[tensor], below[left]);
  }
  const auto cost_at = [&](int tensor) {
    return work + (model.per_step * std::max(below[tensor], above[tensor])) +
           ((model.per_multiplication + (2 * model.per_element)) * elements[tensor]);
  };
  const int best = std::ranges::min(std::views::iota(0, root), {}, cost_at);
  const bool gains = least_speedup * cost_at(best) < cost_at(tree.pairs.back()[0]);
  return gains ? rooted_at(tree, parents, best) : tree;
}

}  // namespace einfold
