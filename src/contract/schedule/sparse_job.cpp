#include "contract/schedule/sparse_job.h"

#include <cmath>
#include <ranges>

#include "contract/schedule/cost.h"
#include "path/search.h"

namespace einfold {
namespace {

// Clearing a dense tile on the host, and passing it on. Bytes a second, on Zen 4.
constexpr double densifying_bandwidth = 5e9;

// Trees are chosen for the rates of this many cores.
constexpr int reference_threads = 8;

// A factor is transposed if that makes rows of this many elements contiguous, and its mean row is
// gathered this often.
constexpr double least_transposed_row = 4;
constexpr double least_gathers = 0.5;

// Whether the rows that `child` gathers from an operand are scattered over it.
bool gains_from_transposing(const Value& factor, const Value& child, const Expression& expression) {
  if (!factor.is_input() || factor.labels.empty()) return false;
  Labels gathered = factor.labels;
  std::erase_if(gathered, [&](Label label) { return !child.is_sparse_in(label); });
  const double rows = expression.volume(gathered);
  return has(gathered, factor.labels.back()) && child.fibres >= least_gathers * rows &&
         expression.volume(factor.labels) >= least_transposed_row * rows;
}

// The sparse labels, then the factor's own, then the child's. The last are contiguous in both.
Labels layout_after(const Value& step, const Value& child, const Labels& factor) {
  Labels order(child.labels.begin(), child.labels.begin() + child.sparse_labels);
  for (const Label label : factor) {
    if (!has(child.labels, label)) order.push_back(label);
  }
  add_labels(order, child.labels);
  std::erase_if(order, [&](Label label) { return !has(step.labels, label); });
  return order;
}

}  // namespace

CostModel cost_model(const Rates& rates, DType work_type) {
  return {flops_per_position(EINFOLD_PRODUCT, work_type) / rates.flops(work_type),
          static_cast<double>(size_of(work_type)) / rates.memory_bandwidth, 1 / rates.launches};
}

Structure structure_of(const Job& job, const Rates& rates) {
  return {job.expression,
          job.sparse,
          job.symmetries,
          cost_model(rates, job.work_type),
          static_cast<double>(size_of(job.work_type)) / densifying_bandwidth,
          job.output.packing && job.output.packing->in_file};
}

Tree first_tree(const Job& job) {
  Tree quick = quick_tree(job.expression);
  if (job.sparse.empty()) return quick;
  return structured_tree(structure_of(job, cpu_rates(reference_threads)), std::move(quick));
}

double equivalent_multiplications(const Job& job, const Tree& tree) {
  const Structure structure = structure_of(job, cpu_rates(2));
  return price_of(structure, tree).seconds / structure.model.per_multiplication;
}

Expression shrunk_to_entries(const Job& job) {
  Expression shrunk = job.expression;
  for (const Sparsity& sparsity : job.sparse) {
    const double volume = shrunk.volume(sparsity.labels);
    const double power = std::min(std::log(sparsity.entries + 1) / std::log(volume), 1.0);
    for (const Label label : sparsity.labels) {
      Index& extent = shrunk.extents[label];
      extent = std::max<Index>(std::llround(std::pow(static_cast<double>(extent), power)), 2);
    }
  }
  return shrunk;
}

std::vector<Index> sorting_strides(const Job& job, const Sparsity& sparsity) {
  const Labels& axes = job.expression.inputs[sparsity.operand].axes;
  std::vector<Index> strides(axes.size(), 1);
  Index stride = 1;
  for (const Label label : sparsity.labels | std::views::reverse) {
    for (int axis = count_of(axes) - 1; axis >= 0; --axis) {
      if (axes[axis] == label)
        strides[axis] = std::exchange(stride, stride * job.expression.extents[label]);
    }
  }
  return strides;
}

void order_entries(Job& job, const Tree& tree) {
  if (job.sparse.empty()) return;
  const Expression& expression = job.expression;
  std::vector<int> last_step(expression.extents.size(), -1);
  LabelTracker tracker(expression);
  for (int step = 0; const auto& [left, right] : tree.pairs) {
    for (const Label label : tracker.step_labels(left, right)) last_step[label] = step;
    tracker.consume(left, right);
    ++step;
  }
  for (const Label label : expression.output.labels) last_step[label] = count_of(tree.pairs);
  for (Sparsity& sparsity : job.sparse) {
    const Term& term = expression.inputs[sparsity.operand];
    const Labels before = sparsity.labels;
    std::ranges::stable_sort(sparsity.labels, std::greater{},
                             [&](Label label) { return last_step[label]; });
    // A box of a larger tensor is in order already, and keeps its strides. The axes of a diagonal
    // must become neighbours.
    const auto axes = std::ssize(term.axes) - std::ranges::count(term.axes, no_label);
    if (sparsity.labels == before && axes == std::ssize(before)) continue;
    job.operands[sparsity.operand].strides = term.label_strides(sorting_strides(job, sparsity));
  }
}

void choose_chains(Job& job, const Tree& tree, const Rates& rates) {
  if (job.sparse.empty()) return;
  order_entries(job, tree);
  job.chain_steps = price_of(structure_of(job, rates), tree).chain_steps;
}

Piece with_chains(Piece values, const Job& job) {
  struct Open {
    const Sparsity* sparsity = nullptr;
    int steps = 0;  // that are still to come
  };
  const Expression& expression = job.expression;
  Piece piece;
  std::vector<Open> chains((2 * values.size()));
  std::vector<int> places;
  for (Value& value : values) {
    Open chain;
    for (int i = 0; i < count_of(job.chain_steps) && value.is_input(); ++i) {
      if (job.sparse[i].operand == value.home.value().storage && job.chain_steps[i] > 0)
        chain = {&job.sparse[i], job.chain_steps[i]};
    }
    if (value.left != no_value) value.left = places[value.left];
    if (value.right != no_value) value.right = places[value.right];
    if (value.right != no_value && piece[value.right].is_sparse())
      std::swap(value.left, value.right);
    if (is_level(piece, value)) {
      chain = {chains[value.left].sparsity, chains[value.left].steps - 1};
      if (value.right != no_value &&
          gains_from_transposing(piece[value.right], piece[value.left], expression)) {
        piece.push_back({piece[value.right].labels, EINFOLD_CONVERT, value.right});
        value.right = count_of(piece) - 1;
      }
      const Value& child = piece[value.left];
      if (value.right != no_value && !piece[value.right].is_input()) {
        std::ranges::stable_partition(piece[value.right].labels,
                                      [&](Label label) { return child.is_sparse_in(label); });
      }
      value.labels = layout_after(value, child,
                                  value.right == no_value ? Labels{} : piece[value.right].labels);
    }
    if (chain.sparsity != nullptr) {
      const Labels sparse = chain.sparsity->among(value.labels);
      value.sparse_labels = chain.steps > 0 ? count_of(sparse) : 0;
      value.fibres = std::ceil(chain.sparsity->fibres(sparse, expression.extents));
      if (!value.is_input()) value.fibres = std::min(value.fibres, piece[value.left].fibres);
    }
    chains[piece.size()] = chain;
    places.push_back(count_of(piece));
    piece.push_back(std::move(value));
  }
  return piece;
}

}  // namespace einfold
