#include "path/window.h"

#include <queue>

namespace einfold {
namespace {

// A step's claim to join a window is the bits of its cost, plus up to this much noise.
constexpr double claim_noise_bits = 6;

struct Window {
  std::vector<int> steps;  // as tensor numbers, ascending
  std::vector<int> operands;
};

// Every window comes before those below it.
std::vector<Window> cut_windows(const Tree& tree, const std::vector<double>& costs,
                                int max_operands, Generator& random) {
  const int operands = count_of(tree.pairs) + 1;
  std::vector<Window> windows;
  std::vector<int> tops{(2 * operands) - 2};
  // Varying the first window moves the borders of all others.
  int limit = operands <= max_operands ? operands : 2 + random.below(max_operands - 1);
  for (; !tops.empty(); limit = max_operands) {
    Window& window = windows.emplace_back();
    std::priority_queue<std::pair<double, int>> border;
    border.emplace(0, tops.back());
    tops.pop_back();
    for (; !border.empty() && count_of(window.steps) + 1 < limit;) {
      window.steps.push_back(border.top().second);
      border.pop();
      for (const int child : tree.pairs[window.steps.back() - operands]) {
        if (child < operands) {
          window.operands.push_back(child);
        } else {
          border.emplace(costs[child - operands] + (claim_noise_bits * random.uniform()), child);
        }
      }
    }
    for (; !border.empty(); border.pop()) {
      window.operands.push_back(border.top().second);
      tops.push_back(border.top().second);
    }
    std::ranges::sort(window.steps);
  }
  return windows;
}

}  // namespace

Expression Excerpter::excerpt(const LabelTracker& tracker, const std::vector<int>& tensors) {
  for (const Label label : originals_) numbers_[label] = no_label;
  originals_.clear();
  Expression part;
  for (const int tensor : tensors) {
    Labels& labels = part.inputs.emplace_back().labels = tracker.labels(tensor);
    for (Label& label : labels) {
      if (numbers_[label] == no_label) {
        numbers_[label] = count_of(originals_);
        originals_.push_back(label);
        part.extents.push_back(extents_[label]);
      }
      label = numbers_[label];
    }
  }
  return part;
}

void Excerpter::set_output(Expression& excerpt, const Labels& labels) const {
  for (const Label label : labels) {
    if (numbers_[label] != no_label) excerpt.output.labels.push_back(numbers_[label]);
  }
}

int graft(const Tree& part, std::vector<int> tensors, int operands, Tree& whole) {
  for (const auto& [left, right] : part.pairs) {
    whole.pairs.push_back({tensors[left], tensors[right]});
    tensors.push_back(operands + count_of(whole.pairs) - 1);
  }
  return tensors.back();
}

Tree reorder_windows(const Expression& expression, const Tree& tree, int max_operands,
                     Generator& random, Budget& budget, const Reorder& reorder) {
  const int operands = count_of(expression.inputs);
  if (operands < 3) return tree;
  std::vector<Window> windows =
      cut_windows(tree, step_costs(expression, tree, {}, budget), max_operands, random);
  std::ranges::reverse(windows);

  std::vector<Index> extents = expression.extents;
  for (const Label label : tree.sliced) extents[label] = 1;
  Excerpter excerpter(std::move(extents));

  // The tracker follows the old steps, window by window, so it holds only the live tensors. Each
  // window has as many new steps as old ones, so its result has one number in both.
  LabelTracker tracker(expression);
  Tree reordered{{}, tree.sliced};
  std::vector<int> renumbered(operands + tree.pairs.size());
  std::iota(renumbered.begin(), renumbered.end(), 0);
  std::vector<int> local(renumbered.size());
  for (const Window& window : windows) {
    std::vector<int> tensors;
    for (const int operand : window.operands) {
      local[operand] = count_of(tensors);
      tensors.push_back(renumbered[operand]);
    }
    Expression part = excerpter.excerpt(tracker, tensors);
    Tree order;
    for (const int step : window.steps) {
      const auto [left, right] = tree.pairs[step - operands];
      local[step] = count_of(tensors) + count_of(order.pairs);
      order.pairs.push_back({local[left], local[right]});
      renumbered[step] = tracker.consume(renumbered[left], renumbered[right]);
      budget.spend_visits(60 + (2 * tracker.labels(renumbered[step]).size()));
    }
    excerpter.set_output(part, tracker.labels(renumbered[window.steps.back()]));
    if (order.pairs.size() > 1 && !budget.exhausted()) order = reorder(part, std::move(order));
    graft(order, std::move(tensors), operands, reordered);
  }
  return reordered;
}

}  // namespace einfold
