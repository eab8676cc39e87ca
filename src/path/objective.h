// The cost of a tree and its slices. Sizes and costs are in *bits*, as base-2 logarithms, since
// those of a large network exceed any double.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "path/budget.h"
#include "path/goal.h"
#include "path/tree.h"

namespace einfold {

struct Objective {
  CostModel model{};
  double max_elements = HUGE_VAL;

  bool slices() const { return std::isfinite(max_elements); }

  // log2 of max_elements, rounded up. So a size just past the limit may still pass this bound.
  double max_bits() const;
};

// The bits of each label, rounded down so that their sums are exact. An extent of 0 counts as 1.
std::vector<double> label_bits(const Expression& expression, const Labels& sliced = {});

inline double bits_of(std::span<const Label> labels, const std::vector<double>& bits) {
  double sum = 0;
  for (const Label label : labels) sum += bits[label];
  return sum;
}

// The mean over the labels that have any bits, or 1.
double typical_bits(const std::vector<double>& bits);

// log2(2^a + 2^b).
inline double add_bits(double a, double b) {
  const auto [low, high] = std::minmax(a, b);
  return low == -HUGE_VAL ? high : high + std::log2(1 + std::exp2(low - high));
}

// log2 of each step's cost in one slice. The list ends with the first step above the ceiling.
std::vector<double> step_costs(const Expression& expression, const Tree& tree,
                               const CostModel& model, Budget& budget, double ceiling = HUGE_VAL);

// A tree, and log2 of the cost of all its slices. Steps that could be hoisted count in each.
struct Scored {
  Tree tree{};
  double cost = HUGE_VAL;

  void keep_better(Scored other) {
    if (other.cost < cost) *this = std::move(other);
  }
};

// The cost is infinite if a step is above the ceiling, which saves time on a hopeless tree.
Scored score(const Expression& expression, Tree tree, const CostModel& model, Budget& budget,
             double ceiling = HUGE_VAL);

}  // namespace einfold
