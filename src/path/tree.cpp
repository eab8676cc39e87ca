#include "path/tree.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "base/errors.h"

namespace einfold {

LabelTracker::LabelTracker(const Expression& expression) : holders_(expression.extents.size()) {
  labels_.reserve(2 * expression.inputs.size());
  for (const Label label : expression.output.labels) ++holders_[label];
  for (const Term& term : expression.inputs) {
    for (const Label label : term.labels) ++holders_[label];
  }
  for (const Term& term : expression.inputs) {
    Labels& kept = labels_.emplace_back(term.labels);
    std::erase_if(kept, [&](Label label) { return holders_[label] == 1; });
    std::ranges::sort(kept);
  }
}

Labels LabelTracker::step_labels(int left, int right) const {
  Labels all;
  all.reserve(labels_[left].size() + labels_[right].size());
  std::ranges::set_union(labels_[left], labels_[right], std::back_inserter(all));
  return all;
}

Labels LabelTracker::result_labels(int left, int right) const {
  Labels all;
  all.reserve(labels_[left].size() + labels_[right].size());
  std::ranges::merge(labels_[left], labels_[right], std::back_inserter(all));
  Labels kept;
  kept.reserve(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const bool shared = i + 1 < all.size() && all[i + 1] == all[i];
    if (!shared || holders_[all[i]] > 2) kept.push_back(all[i]);
    if (shared) ++i;
  }
  return kept;
}

int LabelTracker::contract(int left, int right) {
  Labels kept = result_labels(left, right);
  for (const Label label : labels_[left]) --holders_[label];
  for (const Label label : labels_[right]) --holders_[label];
  for (const Label label : kept) ++holders_[label];
  labels_.push_back(std::move(kept));
  return count_of(labels_) - 1;
}

int LabelTracker::consume(int left, int right) {
  const int result = contract(left, right);
  labels_[left] = Labels();
  labels_[right] = Labels();
  return result;
}

std::vector<std::vector<int>> holders_of(const Expression& expression) {
  std::vector<std::vector<int>> holders(expression.extents.size());
  for (int operand = 0; operand < count_of(expression.inputs); ++operand) {
    for (const Label label : expression.inputs[operand].labels) holders[label].push_back(operand);
  }
  return holders;
}

double multiplications_of(const Expression& expression, const Tree& tree) {
  LabelTracker tracker(expression);
  double total = 0;
  for (const auto& [left, right] : tree.pairs) {
    total += expression.volume(tracker.step_labels(left, right));
    if (std::isinf(total)) break;  // which spares the widest steps of a huge network
    tracker.consume(left, right);
  }
  return total;
}

double largest_result(const Expression& expression, const Tree& tree) {
  Expression slice{.inputs = {}, .output = {}, .extents = expression.extents, .names = {}};
  for (const Label label : tree.sliced) slice.extents[label] = 1;
  LabelTracker tracker(expression);
  double largest = 0;
  for (const auto& [left, right] : tree.pairs) {
    largest = std::max(largest, slice.volume(tracker.labels(tracker.consume(left, right))));
    if (std::isinf(largest)) break;
  }
  return largest;
}

Tree tree_from_path(int operands, std::span<const std::vector<Index>> path) {
  std::vector<int> live(operands);
  std::iota(live.begin(), live.end(), 0);
  Tree tree;
  for (int step = 0; step < count_of(path); ++step) {
    std::vector<Index> positions = path[step];
    std::ranges::sort(positions);
    if (positions.empty() || positions.front() < 0 || positions.back() >= count_of(live) ||
        std::ranges::adjacent_find(positions) != positions.end()) {
      fail_value("step ", step, " of the path is ", format_shape(path[step]),
                 ", but must name different positions from 0 to ", live.size() - 1, ".");
    }
    int product = live[positions.front()];
    for (const Index position : std::span(positions).subspan(1)) {
      tree.pairs.push_back({product, live[position]});
      product = operands + count_of(tree.pairs) - 1;
    }
    std::for_each(positions.rbegin(), positions.rend(),
                  [&](Index position) { live.erase(live.begin() + position); });
    live.push_back(product);
  }
  if (live.size() != 1) {
    throw UnfinishedPathError(
        concat("the path leaves ", live.size(), " tensors. It must contract all into one."));
  }
  return tree;
}

}  // namespace einfold
