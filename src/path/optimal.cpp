#include "path/optimal.h"

#include <bit>
#include <cmath>

namespace einfold {
namespace {

constexpr int max_quick_operands = 10;

// Among trees of equal arithmetic, this prefers the one with smaller intermediates.
constexpr double size_weight = 1e-6;

// Allows for rounding in the quotients of volumes.
constexpr double size_tolerance = 1 + 1e-12;

using OperandSet = unsigned;

// For each set of operands, the volume of the labels that no other operand has.
struct Volumes {
  std::vector<double> confined;
  std::vector<double> summed;  // those of them that the output lacks
};

Volumes volumes_of(const Expression& expression) {
  const int operands = count_of(expression.inputs);
  std::vector<OperandSet> holders(expression.extents.size());
  for (int i = 0; i < operands; ++i) {
    for (const Label label : expression.inputs[i].labels) holders[label] |= 1U << i;
  }
  std::vector<bool> kept(holders.size());
  for (const Label label : expression.output.labels) kept[label] = true;

  const OperandSet sets = 1U << operands;
  Volumes volumes{std::vector<double>(sets, 1), std::vector<double>(sets, 1)};
  for (Label label = 0; label < count_of(holders); ++label) {
    if (holders[label] == 0) continue;
    const auto extent = static_cast<double>(std::max<Index>(expression.extents[label], 1));
    volumes.confined[holders[label]] *= extent;
    if (!kept[label]) volumes.summed[holders[label]] *= extent;
  }
  for (OperandSet member = 1; member < sets; member *= 2) {
    for (OperandSet set = member; set < sets; set = (set + 1) | member) {
      volumes.confined[set] *= volumes.confined[set ^ member];
      volumes.summed[set] *= volumes.summed[set ^ member];
    }
  }
  return volumes;
}

struct Subtree {
  double cost = HUGE_VAL;
  OperandSet left = 0;
};

int emit(const std::vector<Subtree>& best, OperandSet set, int operands, Tree& tree) {
  if (std::has_single_bit(set)) return std::countr_zero(set);
  const int left = emit(best, best[set].left, operands, tree);
  const int right = emit(best, set ^ best[set].left, operands, tree);
  tree.pairs.push_back({left, right});
  return operands + count_of(tree.pairs) - 1;
}

}  // namespace

std::optional<Tree> optimal_tree(const Expression& expression) {
  if (count_of(expression.inputs) > max_quick_operands) return std::nullopt;
  return optimal_tree(expression, {});
}

std::optional<Tree> optimal_tree(const Expression& expression, const Objective& objective) {
  const auto [confined, summed] = volumes_of(expression);
  const auto all = static_cast<OperandSet>(confined.size() - 1);
  if (!std::isfinite(confined[all])) return std::nullopt;
  const CostModel& model = objective.model;
  // An intermediate is written once and read once.
  const double per_element = (2 * model.per_element) + (size_weight * model.per_multiplication);

  std::vector<Subtree> best(confined.size());
  for (OperandSet set = 1; set <= all; ++set) {
    Subtree& subtree = best[set];
    if (std::has_single_bit(set)) {
      subtree.cost = 0;
      continue;
    }
    // A step has the labels of all its operands, but for those summed on either side.
    const double touched = confined[all] / confined[all ^ set];
    const double size = touched / summed[set];
    if (set != all && size > objective.max_elements * size_tolerance) continue;
    const OperandSet others = set & (set - 1);
    for (OperandSet right = others & (~others + 1); right != 0; right = (right - others) & others) {
      const OperandSet left = set ^ right;
      const double products = touched / (summed[left] * summed[right]);
      const double cost =
          best[left].cost + best[right].cost + (model.per_multiplication * products);
      if (cost < subtree.cost) subtree = {cost, left};
    }
    subtree.cost += per_element * size;
  }
  if (!std::isfinite(best[all].cost)) return std::nullopt;
  Tree tree;
  emit(best, all, count_of(expression.inputs), tree);
  return tree;
}

}  // namespace einfold
