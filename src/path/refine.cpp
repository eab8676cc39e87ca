#include "path/refine.h"

#include "path/anneal.h"
#include "path/optimal.h"
#include "path/slicing.h"
#include "path/window.h"

namespace einfold {
namespace {

// A larger network is annealed in windows, whose bit sets are short and stay in the cache.
constexpr int max_whole_operands = 1500;
constexpr int window_operands = 256;

// Cutting the windows anew costs about as much as 30 sweeps.
constexpr double sweeps_per_cut = 150;

// Windows cannot change the slices, so those are chosen at this point of the cooling.
constexpr double slicing_point = 0.8;

// The last share of the budget goes to exact solutions of windows of this size.
constexpr double exact_share = 0.05;
constexpr int exact_operands = 8;

Tree anneal_windows(const Expression& expression, Tree tree, const Objective& objective,
                    double from, Generator& random, Budget& budget) {
  const double steps = count_of(tree.pairs);
  const double cuts = std::max(2.0, std::floor(sweeps_left(expression, budget) / sweeps_per_cut));
  Objective limits{objective.model};
  tree.sliced.clear();
  for (double cut = 0; cut < cuts && !budget.exhausted(); ++cut) {
    const Annealing annealing{.from = std::lerp(from, 1, cut / cuts),
                              .to = std::lerp(from, 1, (cut + 1) / cuts),
                              .reslices = false};
    if (annealing.from >= slicing_point && !limits.slices()) {
      limits = objective;
      tree.sliced = fit_slices(expression, tree, objective, budget);
    }
    Budget pass(budget, 1 / (cuts - cut));
    double steps_left = steps;
    tree = reorder_windows(expression, tree, window_operands, random, pass,
                           [&](const Expression& window, const Tree& order) {
                             Budget share(pass, count_of(order.pairs) / steps_left);
                             steps_left -= count_of(order.pairs);
                             return anneal(window, order, limits, annealing, random, share);
                           });
  }
  return tree;
}

Tree solve_windows(const Expression& expression, Tree tree, const Objective& objective,
                   Generator& random, Budget& budget) {
  const auto solve = [&](const Expression& window, const Tree& order) {
    budget.spend(optimal_work(count_of(window.inputs)));
    return optimal_tree(window, objective).value_or(order);
  };
  while (!budget.exhausted()) {
    tree = reorder_windows(expression, tree, exact_operands, random, budget, solve);
  }
  return tree;
}

}  // namespace

Scored fit_and_score(const Expression& expression, Tree tree, const Objective& objective,
                     Budget& budget) {
  tree.sliced = fit_slices(expression, tree, objective, budget);
  return score(expression, std::move(tree), objective.model, budget);
}

Scored refine(const Expression& expression, Tree tree, const Objective& objective, double from,
              Generator& random, Budget& budget) {
  if (tree.pairs.size() < 2) return fit_and_score(expression, std::move(tree), objective, budget);
  Budget cooling(budget, 1 - exact_share);
  tree = count_of(expression.inputs) <= max_whole_operands
             ? anneal(expression, tree, objective, {.from = from}, random, cooling)
             : anneal_windows(expression, std::move(tree), objective, from, random, cooling);
  tree.sliced = fit_slices(expression, tree, objective, budget);
  tree = solve_windows(expression, std::move(tree), objective, random, budget);
  return fit_and_score(expression, std::move(tree), objective, budget);
}

}  // namespace einfold
