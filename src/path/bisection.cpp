#include "path/bisection.h"

#include "path/objective.h"
#include "path/partition.h"

namespace einfold {
namespace {

// Up to this many tensors are simply chained, since annealing orders them well from any start.
constexpr int max_chained_tensors = 5;

class Bisection {
 public:
  Bisection(const Expression& expression, Generator& random, Budget& budget)
      : expression_(expression),
        random_(random),
        budget_(budget),
        bits_(label_bits(expression)),
        holders_(bits_.size()),
        pins_(bits_.size()),
        top_share_(random.log_uniform(0.1, 0.48)),
        share_(random.log_uniform(0.03, 0.45)),
        outside_pull_(random.below(3) / 2.0) {
    for (const Label label : expression.output.labels) ++holders_[label];
    for (const Term& term : expression.inputs) {
      for (const Label label : term.labels) ++holders_[label];
    }
  }

  std::optional<Tree> run() {
    join(random_.permutation(count_of(expression_.inputs)), top_share_);
    if (abandoned_) return std::nullopt;
    return std::move(tree_);
  }

 private:
  // One more vertex, without weight, stands for the rest of the network. It draws the open labels
  // to one side, so that the other is a small tensor.
  Hypergraph graph_of(const std::vector<int>& tensors) {
    const int outside = count_of(tensors);
    Hypergraph graph{std::vector<int>(outside, 1), {}};
    graph.weights.push_back(0);
    Labels labels;
    for (int vertex = 0; vertex < outside; ++vertex) {
      for (const Label label : expression_.inputs[tensors[vertex]].labels) {
        if (pins_[label].empty()) labels.push_back(label);
        pins_[label].push_back(vertex);
      }
    }
    for (const Label label : labels) {
      Hypergraph::Net net{bits_[label], std::exchange(pins_[label], {})};
      if (count_of(net.pins) < holders_[label]) {
        // An open label is in the step whether it is cut or not.
        net.weight *= outside_pull_;
        net.pins.push_back(outside);
      }
      if (net.pins.size() > 1 && net.weight > 0) graph.nets.push_back(std::move(net));
    }
    return graph;
  }

  int add_step(int left, int right) {
    tree_.pairs.push_back({left, right});
    return count_of(expression_.inputs) + count_of(tree_.pairs) - 1;
  }

  int join(const std::vector<int>& tensors, double share) {
    const int count = count_of(tensors);
    abandoned_ = abandoned_ || budget_.exhausted();
    if (count <= max_chained_tensors || abandoned_) {
      int product = tensors.front();
      for (const int tensor : std::span(tensors).subspan(1)) product = add_step(product, tensor);
      return product;
    }
    const int min_weight = std::max(2, static_cast<int>(share * count));
    const Sides sides = bipartition(graph_of(tensors), min_weight, random_, budget_);
    std::array<std::vector<int>, 2> parts;
    for (int i = 0; i < count; ++i) parts[sides[i]].push_back(tensors[i]);
    if (parts[0].empty() || parts[1].empty()) {
      const auto middle = tensors.begin() + (count / 2);
      parts = {{{tensors.begin(), middle}, {middle, tensors.end()}}};
    }
    const int left = join(parts[0], share_);
    return add_step(left, join(parts[1], share_));
  }

  const Expression& expression_;
  Generator& random_;
  Budget& budget_;
  std::vector<double> bits_;
  std::vector<int> holders_;  // for each label: how many operands have it, and the output
  std::vector<std::vector<int>> pins_;
  double top_share_;  // the least share of the tensors on each side of the first cut
  double share_;      // and of the others
  double outside_pull_;
  bool abandoned_ = false;
  Tree tree_;
};

}  // namespace

std::optional<Tree> bisection_tree(const Expression& expression, Generator& random,
                                   Budget& budget) {
  return Bisection(expression, random, budget).run();
}

}  // namespace einfold
