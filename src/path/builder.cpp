#include "path/builder.h"

#include <queue>

namespace einfold {

TreeBuilder::TreeBuilder(const Expression& expression, Budget& budget)
    : budget_(budget),
      tracker_(expression),
      bits_(label_bits(expression)),
      holders_(holders_of(expression)) {
  for (int operand = 0; operand < count_of(expression.inputs); ++operand) {
    sizes_.push_back(bits_of(labels(operand), bits_));
    successors_.push_back(operand);
  }
}

std::vector<int> TreeBuilder::live_tensors() const {
  std::vector<int> live;
  for (int tensor = 0; tensor < count_of(sizes_); ++tensor) {
    if (is_live(tensor)) live.push_back(tensor);
  }
  return live;
}

int TreeBuilder::current(int tensor) {
  while (!is_live(tensor)) tensor = successors_[tensor] = successors_[successors_[tensor]];
  return tensor;
}

const std::vector<int>& TreeBuilder::holders(Label label) {
  std::vector<int>& tensors = holders_[label];
  budget_.spend_visits(2 * tensors.size());
  if (std::ranges::all_of(tensors, [&](int tensor) { return is_live(tensor); })) return tensors;
  for (int& tensor : tensors) tensor = current(tensor);
  std::ranges::sort(tensors);
  tensors.erase(std::ranges::unique(tensors).begin(), tensors.end());
  return tensors;
}

int TreeBuilder::contract(int left, int right) {
  const int result = tracker_.consume(left, right);
  tree_.pairs.push_back({left, right});
  sizes_.push_back(bits_of(labels(result), bits_));
  successors_.push_back(result);
  successors_[left] = successors_[right] = result;
  budget_.spend_visits(40 + (2 * labels(result).size()));
  return result;
}

int TreeBuilder::contract_all(const std::vector<int>& tensors) {
  using Entry = std::pair<double, int>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> queue;
  for (const int tensor : tensors) queue.emplace(size(tensor), tensor);
  for (;;) {
    const int smallest = queue.top().second;
    queue.pop();
    if (queue.empty()) return smallest;
    const int result = contract(smallest, queue.top().second);
    queue.pop();
    queue.emplace(size(result), result);
  }
}

}  // namespace einfold
