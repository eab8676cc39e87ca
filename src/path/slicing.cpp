#include "path/slicing.h"

#include <cstdint>
#include <numeric>
#include <utility>

namespace einfold {
namespace {

// Sizes this close to the limit are compared as products, since bits are rounded.
constexpr double doubtful_bits = 1e-5;

// Each round of slicing leaves this share of the excess, and then rates the labels again.
constexpr double excess_left = 0.6;

// A nest of more loops than this would never end, so its order does not matter.
constexpr int max_ordered_loops = 64;

class Fitter {
 public:
  Fitter(const Expression& expression, Tree tree, const Objective& objective, Budget& budget)
      : expression_(expression),
        tree_(std::move(tree)),
        objective_(objective),
        budget_(budget),
        bits_(label_bits(expression, tree_.sliced)),
        relief_(bits_.size()) {}

  Labels run() {
    for (double excess = rate_labels(); excess > -doubtful_bits; excess = rate_labels()) {
      const bool last = excess <= 1 || budget_.exhausted();
      cut(last ? 0 : excess * excess_left);
      if (last) break;
    }
    return std::move(tree_.sliced);
  }

 private:
  template <class Visit>
  void for_each_result(const Visit& visit) {
    LabelTracker tracker(expression_);
    for (const auto& [left, right] : tree_.pairs) {
      const Labels& labels = tracker.labels(tracker.consume(left, right));
      visit(labels, bits_of(labels, bits_) - max_bits_);
      budget_.spend_visits(40 + (2 * labels.size()));
    }
  }

  // A label on many large results also is on the costly steps, so slicing it repeats little.
  // Returns the largest excess.
  double rate_labels() {
    std::ranges::fill(relief_, 0);
    double peak = -HUGE_VAL;
    for_each_result([&](const Labels& labels, double excess) {
      peak = std::max(peak, excess);
      if (excess <= 0) return;
      for (const Label label : labels) relief_[label] += excess * std::min(excess, bits_[label]);
    });
    return peak;
  }

  bool exceeds_exactly(const Labels& labels) const {
    Labels whole = labels;
    std::erase_if(whole, [&](Label label) { return bits_[label] == 0; });
    return expression_.volume(whole) > objective_.max_elements;
  }

  void cut(double allowed_excess) {
    for_each_result([&](const Labels& labels, double excess) {
      const auto too_large = [&] {
        return excess > allowed_excess ||
               (allowed_excess == 0 && excess > -doubtful_bits && exceeds_exactly(labels));
      };
      while (too_large()) {
        const Label label = std::ranges::max(labels, {}, [&](Label candidate) {
          return bits_[candidate] == 0 ? -1 : relief_[candidate] / bits_[candidate];
        });
        excess -= std::exchange(bits_[label], 0);
        tree_.sliced.push_back(label);
      }
    });
  }

  const Expression& expression_;
  Tree tree_;
  const Objective& objective_;
  Budget& budget_;
  double max_bits_ = objective_.max_bits();
  std::vector<double> bits_;
  std::vector<double> relief_;
};

using LoopSet = std::uint64_t;

// For each step, the positions in tree.sliced of the labels on the operands below it.
std::vector<LoopSet> dependencies_of(const Expression& expression, const Tree& tree) {
  std::vector<LoopSet> loops(expression.extents.size());
  for (int i = 0; i < count_of(tree.sliced); ++i) loops[tree.sliced[i]] = LoopSet{1} << i;
  std::vector<LoopSet> sets;
  for (const Term& term : expression.inputs) {
    LoopSet& set = sets.emplace_back();
    for (const Label label : term.labels) set |= loops[label];
  }
  for (const auto& [left, right] : tree.pairs) sets.push_back(sets[left] | sets[right]);
  sets.erase(sets.begin(), sets.begin() + count_of(expression.inputs));
  return sets;
}

// From the inside out: the next loop is the one that drags the least further work into it.
Labels order_for_hoisting(const Expression& expression, const Tree& tree,
                          const std::vector<double>& costs) {
  const std::vector<LoopSet> dependencies = dependencies_of(expression, tree);
  const double peak = std::ranges::max(costs);
  std::vector<int> unplaced(tree.sliced.size());
  std::iota(unplaced.begin(), unplaced.end(), 0);
  LoopSet inner = 0;
  Labels order;
  while (!unplaced.empty()) {
    std::vector<double> dragged(tree.sliced.size());
    for (size_t step = 0; step < costs.size(); ++step) {
      if (dependencies[step] == 0 || (dependencies[step] & inner) != 0) continue;
      const double cost = std::exp2(costs[step] - peak);
      for (const int loop : unplaced)
        dragged[loop] += ((dependencies[step] >> loop) & 1) != 0 ? cost : 0;
    }
    const int next = std::ranges::min(unplaced, {}, [&](int loop) {
      const Label label = tree.sliced[loop];
      // Of two neighbouring loops, the inner should have the less of work / (1 - 1 / extent).
      const double saving = 1 - (1 / std::max(static_cast<double>(expression.extents[label]), 2.0));
      return std::pair(has(expression.output.labels, label), dragged[loop] / saving);
    });
    std::erase(unplaced, next);
    inner |= LoopSet{1} << next;
    order.insert(order.begin(), tree.sliced[next]);
  }
  return order;
}

}  // namespace

Labels fit_slices(const Expression& expression, Tree tree, const Objective& objective,
                  Budget& budget) {
  if (!objective.slices()) return std::move(tree.sliced);
  return Fitter(expression, std::move(tree), objective, budget).run();
}

Labels order_slices(const Expression& expression, const Tree& tree, const CostModel& model,
                    Budget& budget) {
  if (!tree.pairs.empty() && tree.sliced.size() > 1 && tree.sliced.size() <= max_ordered_loops) {
    return order_for_hoisting(expression, tree, step_costs(expression, tree, model, budget));
  }
  Labels order = tree.sliced;
  put_output_first(order, expression);
  return order;
}

}  // namespace einfold
