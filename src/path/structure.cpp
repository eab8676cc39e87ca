#include "path/structure.h"

#include <bit>
#include <numeric>

namespace einfold {
namespace {

// A level's share of the rate of dense products, if it is a matrix product for each parent and if
// it is not. A matrix has at least `least_side` rows and columns. Measured on Zen 4, like the
// figures below.
constexpr double matrix_efficiency = 0.9;
constexpr double row_efficiency = 0.5;
constexpr double least_side = 4;

// What an element counts for in a level: of a row that stays in the cache, and of a gathered one.
// Finding a gathered row costs as much as `gather_elements` more.
constexpr double cached_weight = 0.25;
constexpr double gathered_weight = 0.3;
constexpr double gather_elements = 4;

constexpr double sorting_seconds = 1.5e-8;  // for each entry

// A value with more of its fibres than this gains nothing from being semi-sparse.
constexpr double most_fibre_share = 0.9;

// A large tree is rearranged in windows of `window_leaves` subtrees, which end this far above a
// sparse operand. All windows together may visit `most_visited_nodes`.
constexpr int window_leaves = 8;
constexpr std::array window_heights{2, 4, 7};
constexpr int most_windows = 120;
constexpr int most_visited_nodes = 1 << 20;

constexpr int none = -1;

// The cheapest ways to compute some tensors, each dense and as a value inside each chain.
class Ways {
 public:
  // `left` and `right` are the nodes of the last step. The chain, if any, comes through `left`.
  struct Way {
    double seconds = HUGE_VAL;
    int left = none;
    int right = none;
    int chain = none;  // in Structure::sparse
    int steps = 0;     // of the chain
    double fibres = 0;
    bool is_sorted = true;  // whether the chain so far can take the entries in their own order
  };

  struct Node {
    Labels labels{};
    std::vector<LabelGroup> groups{};
    Way dense{};
    std::vector<Way> chained{};
  };

  Ways(const Structure& structure, size_t nodes)
      : structure_(structure), expression_(structure.expression), nodes_(nodes) {}

  Node& operator[](size_t node) { return nodes_[node]; }

  // `operand` is none for a tensor that is given dense.
  void set_leaf(int index, const Labels& labels, int operand) {
    Node& node = nodes_[index] = {labels, {}, {.seconds = 0}};
    const auto found = std::ranges::find(structure_.sparse, operand, &Sparsity::operand);
    if (found == structure_.sparse.end()) return;
    const CostModel& model = structure_.model;
    const double volume = expression_.volume(found->labels);
    const double entries = found->fibres(found->labels, expression_.extents);
    node.dense.seconds =
        (volume * structure_.dense_element_seconds) + (entries * entry_seconds) + model.per_step;
    const Way listed{.seconds = entries * entry_seconds,
                     .chain = static_cast<int>(found - structure_.sparse.begin()),
                     .fibres = entries};
    if (labels.size() == found->labels.size()) return node.chained.push_back(listed);
    node.dense.seconds += (volume * model.per_element) + model.per_step;
    extend(node, listed, found->labels, nullptr, volume);
  }

  void find_symmetry(int index, std::vector<int> operands) {
    if (structure_.symmetries.empty()) return;
    Node& node = nodes_[index];
    node.groups =
        Subnetwork(expression_, structure_.symmetries, std::move(operands), node.labels).groups();
  }

  void offer(int index, int left, int right) {
    Node& node = nodes_[index];
    const CostModel& model = structure_.model;
    const Node& first = nodes_[left];
    const Node& second = nodes_[right];
    const double positions =
        expression_.volume(first.labels) * volume_beside(second.labels, first.labels);
    const double elements = expression_.volume(first.labels) + expression_.volume(second.labels) +
                            expression_.volume(node.labels);
    keep_cheaper(node.dense,
                 {first.dense.seconds + second.dense.seconds +
                      (positions * distinct_share(node, {}) * model.per_multiplication) +
                      (elements * model.per_element * (1 + lateness(node))) + model.per_step,
                  left, right});
    for (const auto& [child, factor] : {std::pair(left, right), {right, left}}) {
      for (Way way : nodes_[child].chained) {
        way.seconds += nodes_[factor].dense.seconds;
        way.left = child;
        way.right = factor;
        extend(node, way, nodes_[child].labels, &nodes_[factor].labels, positions);
      }
    }
  }

  // Calls visit(node, way) for each node of the cheapest tree of `root`, parents first.
  template <class Visit>
  void for_each_way(int root, const Visit& visit) const {
    for (std::vector<std::pair<int, const Way*>> open{{root, &nodes_[root].dense}};
         !open.empty();) {
      const auto [node, way] = open.back();
      open.pop_back();
      visit(node, *way);
      if (way->left == none) continue;
      const Node& left = nodes_[way->left];
      open.emplace_back(way->left, way->chain == none ? &left.dense
                                                      : &*std::ranges::find(
                                                            left.chained, way->chain, &Way::chain));
      open.emplace_back(way->right, &nodes_[way->right].dense);
    }
  }

 private:
  // A tie goes to the earlier way. The first is kept even if no price is finite.
  static void keep_cheaper(Way& kept, const Way& way) {
    if (way.seconds < kept.seconds * (1 - 1e-9) || std::isinf(kept.seconds)) kept = way;
  }

  double volume_beside(const Labels& labels, const Labels& others) const {
    double volume = 1;
    for (const Label label : labels) {
      if (!has(others, label)) volume *= static_cast<double>(expression_.extents[label]);
    }
    return volume;
  }

  // A small number, which is larger if the node has later labels of the result.
  double lateness(const Node& node) const {
    constexpr double tie_share = 1e-5;
    const Labels& result = expression_.output.labels;
    double places = 0;
    for (int place = 0; structure_.favours_leading_labels && place < count_of(result); ++place)
      places += has(node.labels, result[place]) ? place : 0;
    return tie_share * places;
  }

  // Fibres are kept whole, so the symmetry of `sparse` labels saves nothing.
  double distinct_share(const Node& node, const Labels& sparse) const {
    double share = 1;
    for (const LabelGroup& group : node.groups) {
      double placed = 0;
      for (const Label label : group.labels) {
        if (has(sparse, label)) continue;
        const auto extent = static_cast<double>(expression_.extents[label]);
        share *= (extent + placed) / (extent * (placed + 1));
        ++placed;
      }
    }
    return share;
  }

  // Takes a chain one step further, to `node`, where it may end or go on.
  void extend(Node& node, Way way, const Labels& child, const Labels* factor, double positions) {
    const Sparsity& sparsity = structure_.sparse[way.chain];
    const Labels& sparse = sparsity.labels;
    const Labels kept = sparsity.among(node.labels);
    const double child_row = volume_beside(child, sparse);
    const LevelWork work{way.fibres,
                         std::min(way.fibres, sparsity.fibres(kept, expression_.extents)),
                         positions / expression_.volume(child) * child_row,
                         child_row,
                         factor == nullptr ? 0 : volume_beside(*factor, sparse),
                         volume_beside(node.labels, sparse)};
    way.seconds += cost_of(work, structure_.model) * distinct_share(node, sparse);
    if (way.is_sorted && !std::equal(kept.begin(), kept.end(), sparse.begin())) {
      way.is_sorted = false;
      way.seconds += sparsity.entries * sorting_seconds;
    }
    way.fibres = work.parents;
    ++way.steps;
    Way ended = way;
    ended.seconds += expression_.volume(node.labels) * structure_.model.per_element;
    keep_cheaper(node.dense, ended);
    if (kept.empty() || way.fibres > most_fibre_share * expression_.volume(kept)) return;
    const auto known = std::ranges::find(node.chained, way.chain, &Way::chain);
    known == node.chained.end() ? node.chained.push_back(way) : keep_cheaper(*known, way);
  }

  const Structure& structure_;
  const Expression& expression_;
  std::vector<Node> nodes_;
};

using Pairs = std::vector<std::array<int, 2>>;

// A tensor at the edge of a window.
struct WindowLeaf {
  Labels labels;
  int operand;  // or none
};

// The cheapest pairs for some tensors, numbered as in a Tree. A node is a set of them, as bits.
Pairs cheapest_pairs(const Structure& structure, std::span<const WindowLeaf> leaves,
                     const Labels& result) {
  const unsigned all = (1U << leaves.size()) - 1;
  Labels labels;
  for (const WindowLeaf& leaf : leaves) add_labels(labels, leaf.labels);
  std::vector<unsigned> holders;
  for (const Label label : labels) {
    unsigned& bits = holders.emplace_back(has(result, label) ? all + 1 : 0);
    for (size_t i = 0; i < leaves.size(); ++i) bits |= has(leaves[i].labels, label) ? 1U << i : 0;
  }
  Ways ways(structure, all + 1);
  for (unsigned set = 1; set <= all; ++set) {
    const auto node = static_cast<int>(set);
    if (std::has_single_bit(set)) {
      const WindowLeaf& leaf = leaves[std::countr_zero(set)];
      ways.set_leaf(node, leaf.labels, leaf.operand);
      continue;
    }
    for (size_t i = 0; i < labels.size(); ++i) {
      if ((holders[i] & set) != 0 && (holders[i] & ~set) != 0)
        ways[set].labels.push_back(labels[i]);
    }
    std::vector<int> operands;
    for (unsigned rest = set; rest != 0; rest &= rest - 1)
      operands.push_back(leaves[std::countr_zero(rest)].operand);
    ways.find_symmetry(node, std::move(operands));
    for (unsigned part = (set - 1) & set; part > (set ^ part); part = (part - 1) & set)
      ways.offer(node, static_cast<int>(set ^ part), static_cast<int>(part));
  }

  std::vector<std::array<int, 3>> steps;
  ways.for_each_way(static_cast<int>(all), [&](int node, const Ways::Way& way) {
    if (way.left != none) steps.push_back({node, way.left, way.right});
  });
  std::vector<int> numbers(all + 1);
  for (int i = 0; i < count_of(leaves); ++i) numbers[1U << i] = i;
  Pairs pairs;
  for (; !steps.empty(); steps.pop_back()) {
    const auto [node, left, right] = steps.back();
    numbers[node] = count_of(leaves) + count_of(pairs);
    pairs.push_back({numbers[left], numbers[right]});
  }
  return pairs;
}

// The tree with the cheapest steps between `operand`, its neighbours and its ancestor at `height`.
Tree rearranged_around(const Structure& structure, const Tree& tree, int operand, int height) {
  const Expression& expression = structure.expression;
  const int operands = count_of(expression.inputs);
  LabelTracker tracker(expression);
  std::vector<int> edge{operand};
  std::vector<int> inside;
  int top = operand;
  for (const auto& [left, right] : tree.pairs) {
    const int node = tracker.contract(left, right);
    if ((left != top && right != top) || count_of(inside) == height) continue;
    edge.push_back(left == top ? right : left);
    inside.push_back(top = node);
  }
  const auto size_of_step = [&](int node) {
    return node < operands ? 0 : expression.volume(tracker.labels(node));
  };
  while (count_of(edge) < window_leaves) {
    int& largest = *std::ranges::max_element(edge, {}, size_of_step);
    if (largest < operands) break;
    inside.push_back(largest);
    const auto [left, right] = tree.pairs[largest - operands];
    largest = left;
    edge.push_back(right);
  }
  std::vector<WindowLeaf> leaves;
  for (const int node : edge)
    leaves.push_back({tracker.labels(node), node < operands ? node : none});

  Tree other;
  std::vector<int> numbers(operands + tree.pairs.size());
  std::iota(numbers.begin(), numbers.end(), 0);
  const auto add = [&](int left, int right) {
    other.pairs.push_back({left, right});
    return operands + count_of(other.pairs) - 1;
  };
  for (int node = operands; node < count_of(numbers); ++node) {
    const auto [left, right] = tree.pairs[node - operands];
    if (!has(inside, node)) numbers[node] = add(numbers[left], numbers[right]);
    if (node != top) continue;
    for (int& leaf : edge) leaf = numbers[leaf];
    for (const auto& [first, second] : cheapest_pairs(structure, leaves, tracker.labels(top)))
      edge.push_back(add(edge[first], edge[second]));
    numbers[top] = edge.back();
  }
  return other;
}

}  // namespace

double cost_of(const LevelWork& work, const CostModel& model) {
  const bool is_matrix = work.positions >= least_side * std::max(work.child_row, work.factor_row);
  const double gathered = work.factor_row > 0 ? work.factor_row + gather_elements : 0;
  const double elements =
      (work.children * (1 + (cached_weight * work.child_row) + (gathered_weight * gathered))) +
      (work.parents * cached_weight * work.parent_row);
  return (work.children * work.positions * model.per_multiplication /
          (is_matrix ? matrix_efficiency : row_efficiency)) +
         (elements * model.per_element) + model.per_step;
}

Price price_of(const Structure& structure, const Tree& tree) {
  const int operands = count_of(structure.expression.inputs);
  LabelTracker tracker(structure.expression);
  Ways ways(structure, operands + tree.pairs.size());
  std::vector<std::vector<int>> members(structure.symmetries.empty() ? 0 : operands);
  for (int operand = 0; operand < operands; ++operand) {
    ways.set_leaf(operand, tracker.labels(operand), operand);
    if (!members.empty()) members[operand] = {operand};
  }
  int root = 0;
  for (const auto& [left, right] : tree.pairs) {
    root = tracker.consume(left, right);
    ways[root].labels = tracker.labels(root);
    if (!members.empty()) {
      std::vector<int> both = members[left];
      both.insert(both.end(), members[right].begin(), members[right].end());
      ways.find_symmetry(root, members.emplace_back(std::move(both)));
    }
    ways.offer(root, left, right);
  }
  Price price{ways[root].dense.seconds, std::vector<int>(structure.sparse.size())};
  ways.for_each_way(root, [&](int, const Ways::Way& way) {
    if (way.chain == none) return;
    price.chain_steps[way.chain] = std::max(price.chain_steps[way.chain], way.steps);
  });
  return price;
}

Tree structured_tree(const Structure& structure, Tree start) {
  const Expression& expression = structure.expression;
  const int operands = count_of(expression.inputs);
  if (operands <= 2) return start;
  if (operands <= most_weighed_operands) {
    const LabelTracker tracker(expression);
    std::vector<WindowLeaf> leaves;
    for (int i = 0; i < operands; ++i) leaves.push_back({tracker.labels(i), i});
    return {cheapest_pairs(structure, leaves, expression.output.labels)};
  }
  Structure plain = structure;
  plain.symmetries = {};
  std::vector<Sparsity> largest_first(plain.sparse.begin(), plain.sparse.end());
  std::ranges::stable_sort(largest_first, std::greater{}, [&](const Sparsity& sparsity) {
    return expression.volume(sparsity.labels);
  });
  double least = price_of(plain, start).seconds;
  int windows = std::min(most_windows, most_visited_nodes / operands);
  for (double before = HUGE_VAL; least < 0.99 * std::exchange(before, least);) {
    for (const Sparsity& sparsity : largest_first) {
      for (const int height : window_heights) {
        if (windows-- <= 0) return start;
        Tree other = rearranged_around(plain, start, sparsity.operand, height);
        const double seconds = price_of(plain, other).seconds;
        if (seconds >= least) continue;
        least = seconds;
        start = std::move(other);
      }
    }
  }
  return start;
}

}  // namespace einfold
