#include "path/optimal.h"

#include <bit>
#include <cmath>
#include <map>

namespace einfold {
namespace {

constexpr int max_operands = 10;  // the work is 3^n
constexpr int max_bundles = 64;

// Among trees of equal arithmetic, this prefers the one with smaller intermediates.
constexpr double size_weight = 1e-6;

using OperandSet = unsigned;
using BundleSet = std::uint64_t;

// Labels with the same holders act as one. The bit above the operands' stands for the output.
std::map<OperandSet, double> bundle_labels(const Expression& expression) {
  const int operands = count_of(expression.inputs);
  std::vector<OperandSet> holders(expression.extents.size());
  for (int i = 0; i <= operands; ++i) {
    const Term& term = i < operands ? expression.inputs[i] : expression.output;
    for (const Label label : term.labels) holders[label] |= 1U << i;
  }
  std::map<OperandSet, double> bundles;
  for (Label label = 0; label < count_of(holders); ++label) {
    if (std::has_single_bit(holders[label])) continue;
    bundles.try_emplace(holders[label], 1).first->second *=
        static_cast<double>(expression.extents[label]);
  }
  return bundles;
}

struct Subtree {
  BundleSet open = 0;
  double cost = 0;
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
  const int operands = count_of(expression.inputs);
  if (operands > max_operands) return std::nullopt;
  std::vector<OperandSet> holders;
  std::vector<double> extents;
  for (const auto& [set, extent] : bundle_labels(expression)) {
    holders.push_back(set);
    extents.push_back(extent);
  }
  if (count_of(holders) > max_bundles) return std::nullopt;
  const auto volume = [&](BundleSet bundles) {
    double product = 1;
    for (; bundles != 0; bundles &= bundles - 1) product *= extents[std::countr_zero(bundles)];
    return product;
  };

  std::vector<Subtree> best(size_t{1} << operands);
  for (OperandSet set = 1; set < best.size(); ++set) {
    Subtree& subtree = best[set];
    for (int i = 0; i < count_of(holders); ++i) {
      if ((holders[i] & set) != 0 && (holders[i] & ~set) != 0) subtree.open |= BundleSet{1} << i;
    }
    const OperandSet lowest = set & (~set + 1);
    for (OperandSet left = (set - 1) & set; left != 0; left = (left - 1) & set) {
      if ((left & lowest) == 0) continue;
      double cost = best[left].cost + best[set ^ left].cost;
      if (subtree.left != 0 && cost >= subtree.cost) continue;
      cost += volume(best[left].open | best[set ^ left].open);
      if (subtree.left == 0 || cost < subtree.cost) subtree = {subtree.open, cost, left};
    }
    subtree.cost += size_weight * volume(subtree.open);
  }
  Tree tree;
  emit(best, static_cast<OperandSet>(best.size() - 1), operands, tree);
  return tree;
}

}  // namespace einfold
