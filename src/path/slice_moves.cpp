#include "path/slice_moves.h"

namespace einfold {
namespace {

// Steps this many bits cheaper than the costliest are left out of sums.
constexpr double ignored_bits = 14;

constexpr double addition_chance = 0.2;
constexpr int max_fitted = 8;

// Keeps labels that cost nothing in the order of their relief.
constexpr double least_overhead = 1e-3;

}  // namespace

SliceMoves::SliceMoves(RotatingTree& tree, const Objective& objective)
    : tree_(tree), model_(objective.model), max_bits_(objective.max_bits()) {}

double SliceMoves::slice_cost() const {
  double peak = 0;
  for (int step = tree_.operands(); step <= tree_.root(); ++step) {
    peak = std::max(peak, tree_[step].products);
  }
  double total = model_.per_step * tree_.operands() * std::exp2(-peak);
  for (int step = tree_.operands(); step <= tree_.root(); ++step) {
    const RotatingTree::Node& node = tree_[step];
    if (node.products < peak - ignored_bits) continue;
    total += model_.per_multiplication * std::exp2(node.products - peak);
    if (model_.per_element > 0) total += 2 * model_.per_element * std::exp2(node.size - peak);
  }
  return peak + std::log2(total);
}

void SliceMoves::score_labels() {
  effects_.assign(tree_.bits().size(), {});
  const double total = slice_cost();
  const double least =
      total - std::log2(model_.per_multiplication + (2 * model_.per_element)) - ignored_bits;
  for (int step = tree_.operands(); step <= tree_.root(); ++step) {
    const RotatingTree::Node& node = tree_[step];
    const double excess = std::max(node.size - max_bits_, 0.0);
    if (node.products < least && excess == 0) continue;
    const double arithmetic = model_.per_multiplication * std::exp2(node.products - total);
    const double traffic = 2 * model_.per_element * std::exp2(node.size - total);
    tree_.for_each_label(step, [&](Label label, bool in_result) {
      effects_[label].share += arithmetic;
      if (!in_result) return;
      effects_[label].share += traffic;
      effects_[label].relief += std::min(excess, tree_.bits()[label]);
    });
  }
}

double SliceMoves::overhead(Label label) const {
  const double share = std::min(effects_[label].share, 1.0);
  return std::log2(share + ((1 - share) * std::exp2(tree_.bits()[label])));
}

void SliceMoves::move(double temperature, double penalty, Generator& random) {
  if (!tree_.sliced().empty() && random.uniform() > addition_chance) {
    tree_.unslice(tree_.sliced()[random.below(count_of(tree_.sliced()))]);
  }
  score_labels();
  Label chosen = no_label;
  double lowest = -temperature * random.gumbel();
  for (Label label = 0; label < count_of(effects_); ++label) {
    if (effects_[label].relief == 0) continue;
    const double energy = overhead(label) - (penalty * effects_[label].relief);
    if (energy > lowest + (8 * temperature)) continue;
    const double drawn = energy - (temperature * random.gumbel());
    if (drawn < lowest) {
      lowest = drawn;
      chosen = label;
    }
  }
  if (chosen != no_label) tree_.slice(chosen);
}

void SliceMoves::fit() {
  for (int added = 0; added < max_fitted; ++added) {
    score_labels();
    Label chosen = no_label;
    double best = 0;
    for (Label label = 0; label < count_of(effects_); ++label) {
      if (effects_[label].relief == 0) continue;
      const double merit = effects_[label].relief / (overhead(label) + least_overhead);
      if (merit > best) {
        best = merit;
        chosen = label;
      }
    }
    if (chosen == no_label) return;
    tree_.slice(chosen);
  }
}

}  // namespace einfold
