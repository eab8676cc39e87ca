#include "contract/schedule/piece.h"

#include <algorithm>

#include "contract/schedule/layout.h"
#include "contract/schedule/sparse_job.h"

namespace einfold {
namespace {

// Children come before their parents, but not yet in the order of evaluation.
Piece values_of(const Job& job, const Tree& tree) {
  LabelTracker tracker(job.expression);
  Piece values;
  values.reserve((3 * job.operands.size()) + 1);
  std::vector<int> value_of_tensor;
  value_of_tensor.reserve(2 * job.operands.size());
  for (int i = 0; i < count_of(job.operands); ++i) {
    values.push_back(value_at(job.expression.inputs[i].labels, job.operands[i]));
    const int input = count_of(values) - 1;
    if (!job.symmetries.empty() && !job.symmetries[i].declared.groups.empty()) {
      values[input].symmetry =
          Subnetwork(job.expression, job.symmetries, {i}, values[input].labels).groups();
    }
    if (tracker.labels(i).size() < values[input].labels.size()) {
      values.push_back({.labels = tracker.labels(i), .operation = EINFOLD_SUM, .left = input});
    }
    value_of_tensor.push_back(count_of(values) - 1);
  }
  std::vector<std::vector<int>> operands_of_tensor;
  for (int i = 0; i < count_of(job.symmetries); ++i) operands_of_tensor.push_back({i});
  for (const auto& [left, right] : tree.pairs) {
    values.push_back({.labels = tracker.labels(tracker.contract(left, right)),
                      .operation = EINFOLD_PRODUCT,
                      .left = value_of_tensor[left],
                      .right = value_of_tensor[right]});
    value_of_tensor.push_back(count_of(values) - 1);
    if (job.symmetries.empty()) continue;
    std::vector<int> both = operands_of_tensor[left];
    both.insert(both.end(), operands_of_tensor[right].begin(), operands_of_tensor[right].end());
    Value& product = values.back();
    product.symmetry = Subnetwork(job.expression, job.symmetries, both, product.labels).groups();
    operands_of_tensor.push_back(std::move(both));
  }
  return values;
}

// Depth first. Of two children, the child with the larger (peak memory - result size) goes first.
std::vector<int> evaluation_order(const Piece& values, const Expression& expression) {
  struct Subtree {
    double size, peak;
    std::array<int, 2> children;
  };
  std::vector<Subtree> subtrees;
  subtrees.reserve(values.size());
  const auto surplus = [&](int value) { return subtrees[value].peak - subtrees[value].size; };
  for (const Value& value : values) {
    int first = value.left;
    int second = value.right;
    if (second != no_value && surplus(second) > surplus(first)) std::swap(first, second);
    double held = 0;
    double highest = 0;
    for (const int child : {first, second}) {
      if (child == no_value) continue;
      highest = std::max(highest, held + subtrees[child].peak);
      held += subtrees[child].size;
    }
    const double size = value.is_sparse() ? 0 : expression.volume(value.labels);
    subtrees.push_back({size, std::max(highest, held + size), {first, second}});
  }
  std::vector<int> order;
  order.reserve(values.size());
  std::vector<int> pending;
  pending.reserve(values.size());
  for (pending.push_back(count_of(values) - 1); !pending.empty();) {
    order.push_back(pending.back());
    pending.pop_back();
    for (const int child : subtrees[order.back()].children) {
      if (child != no_value) pending.push_back(child);
    }
  }
  std::ranges::reverse(order);
  return order;
}

// Renumbers `chosen` from 0. `place_of` gives a value's new number, or no_value if the value is not
// chosen. A step whose operands are not chosen becomes an input. Values that are not const
// are moved from, which leaves their numbers.
template <class Values, class PlaceOf>
Piece select(Values& values, std::span<const int> chosen, const PlaceOf& place_of) {
  Piece piece;
  piece.reserve(chosen.size());
  for (const int i : chosen) {
    Value& value = piece.emplace_back(std::move(values[i]));
    if (value.left == no_value) continue;
    value.left = place_of(value.left);
    value.right = value.right == no_value ? no_value : place_of(value.right);
    if (value.left == no_value) value.operation.reset();
  }
  return piece;
}

}  // namespace

Value value_at(const Labels& labels, const Home& home) {
  Value value{.labels = labels, .home = home};
  std::vector<Index>& strides = value.home->strides;
  const auto rank = [](Index stride) { return stride == 0 ? size_limit : std::abs(stride); };
  // An insertion sort is stable, and unlike std::stable_sort allocates nothing.
  for (int next = 1; next < count_of(labels); ++next) {
    for (int i = next; i > 0 && rank(strides[i]) > rank(strides[i - 1]); --i) {
      std::swap(strides[i], strides[i - 1]);
      std::swap(value.labels[i], value.labels[i - 1]);
    }
  }
  return value;
}

Piece whole_piece_unarranged(const Job& job, const Tree& tree, bool final_copy) {
  Value output = value_at(job.expression.output.labels, job.output);
  if (std::ranges::count(job.expression.extents, 0) > 0) {
    output.operation = EINFOLD_ZERO;
    output.number = 0;
    return {output};
  }
  Piece values = values_of(job, tree);
  if (!job.chain_steps.empty()) values = with_chains(std::move(values), job);
  const auto append_copy = [&] {
    values.push_back(
        {.labels = output.labels, .operation = EINFOLD_CONVERT, .left = count_of(values) - 1});
  };
  if (values.back().is_input()) append_copy();
  if (final_copy) append_copy();
  values.back().labels = std::move(output.labels);
  values.back().home = std::move(output.home);

  const std::vector<int> order = evaluation_order(values, job.expression);
  for (int i = 0; i < count_of(order); ++i) values[order[i]].number = i;
  return select(values, order, [&](int value) { return values[value].number; });
}

Piece whole_piece(const Job& job, const Tree& tree, bool final_copy, const Deadline& deadline) {
  Piece whole = whole_piece_unarranged(job, tree, final_copy);
  choose_layouts(whole, job, tree.sliced, deadline);
  return whole;
}

Piece extract_piece(const Piece& whole, std::span<const int> steps) {
  std::vector<int> chosen{steps.back()};
  for (const int step : steps) {
    for (const int child : {whole[step].left, whole[step].right}) {
      if (child != no_value) chosen.push_back(child);
    }
  }
  std::ranges::sort(chosen);
  return select(whole, chosen, [&](int value) {
    const auto found = std::ranges::lower_bound(chosen, value);
    return *found == value ? static_cast<int>(found - chosen.begin()) : no_value;
  });
}

Labels labels_in_step(const Piece& piece, const Value& step) {
  Labels labels = step.labels;
  for (const int child : {step.left, step.right}) {
    if (child != no_value) add_labels(labels, piece[child].labels);
  }
  return labels;
}

}  // namespace einfold
