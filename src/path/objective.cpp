#include "path/objective.h"

#include <numeric>

namespace einfold {
namespace {

// Multiples of this add exactly, up to 2^21 bits.
constexpr double resolution = 0x1p-32;

}  // namespace

double Objective::max_bits() const {
  return std::ceil(std::log2(max_elements) / resolution) * resolution;
}

std::vector<double> label_bits(const Expression& expression, const Labels& sliced) {
  std::vector<double> bits;
  bits.reserve(expression.extents.size());
  for (const Index extent : expression.extents) {
    const double exact = std::log2(static_cast<double>(std::max<Index>(extent, 1)));
    bits.push_back(std::floor(exact / resolution) * resolution);
  }
  for (const Label label : sliced) bits[label] = 0;
  return bits;
}

double typical_bits(const std::vector<double>& bits) {
  const auto count = std::ranges::count_if(bits, [](double value) { return value > 0; });
  return count == 0 ? 1
                    : std::accumulate(bits.begin(), bits.end(), 0.0) / static_cast<double>(count);
}

std::vector<double> step_costs(const Expression& expression, const Tree& tree,
                               const CostModel& model, Budget& budget, double ceiling) {
  const std::vector<double> bits = label_bits(expression, tree.sliced);
  LabelTracker tracker(expression);
  std::vector<double> costs;
  for (const auto& [left, right] : tree.pairs) {
    const Labels all = tracker.step_labels(left, right);
    const double products = bits_of(all, bits);
    const auto relative_size = [&](int tensor) {
      return model.per_element == 0 ? 0
                                    : std::exp2(bits_of(tracker.labels(tensor), bits) - products);
    };
    double elements = relative_size(left) + relative_size(right);
    elements += relative_size(tracker.consume(left, right));
    const double per_product = model.per_multiplication + (model.per_element * elements);
    costs.push_back(add_bits(products + std::log2(per_product), std::log2(model.per_step)));
    budget.spend_visits(40 + (2 * all.size()));
    if (costs.back() > ceiling) break;
  }
  return costs;
}

Scored score(const Expression& expression, Tree tree, const CostModel& model, Budget& budget,
             double ceiling) {
  double cost = -HUGE_VAL;
  for (const double step : step_costs(expression, tree, model, budget, ceiling)) {
    if (step > ceiling) return {};
    cost = add_bits(cost, step);
  }
  cost += bits_of(tree.sliced, label_bits(expression));
  return {std::move(tree), cost};
}

}  // namespace einfold
