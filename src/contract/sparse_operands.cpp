#include "contract/sparse_operands.h"

#include "base/parallel.h"
#include "contract/schedule/sparse_job.h"
#include "runtime/sparse_tensors.h"
#include "store/sparse/fibre_counts.h"

namespace einfold {
namespace {

// In a large network, an operand with up to this many elements, or this many for each entry, costs
// little as a dense one. A network with only such operands keeps the search for slices.
constexpr double few_elements = 1 << 20;
constexpr double few_elements_of_an_entry = 8;

bool has_diagonal(const Term& term) {
  return std::ssize(term.axes) - std::ranges::count(term.axes, no_label) > std::ssize(term.labels);
}

}  // namespace

std::vector<Sparsity> list_sparse(const Job& job, std::span<const Tensor> operands) {
  const Expression& expression = job.expression;
  std::vector<Sparsity> sparse;
  if (std::ranges::count(expression.extents, 0) > 0) return sparse;
  for (int i = 0; i < count_of(operands); ++i) {
    const Term& term = expression.inputs[i];
    if (!is_whole_sparse(operands[i]) || term.labels.empty()) continue;
    sparse.push_back({i, value_at(term.labels, job.operands[i]).labels,
                      static_cast<double>(sparse_of(operands[i])->entries)});
  }
  const auto is_cheap = [&](const Sparsity& sparsity) {
    return expression.volume(sparsity.labels) <=
           std::max(few_elements, few_elements_of_an_entry * sparsity.entries);
  };
  if (count_of(operands) > most_weighed_operands && std::ranges::all_of(sparse, is_cheap))
    sparse.clear();
  return sparse;
}

void describe_sparse(Job& job, std::span<const Tensor> operands, const Settings& settings) {
  if (settings.strip_exponent) return;
  job.sparse = list_sparse(job, operands);
  for (Sparsity& sparsity : job.sparse) {
    const Term& term = job.expression.inputs[sparsity.operand];
    if (has_diagonal(term)) continue;
    const int threads = settings.threads > 0 ? settings.threads : available_threads();
    for (const auto& [axes, count] :
         count_fibres(*sparse_of(operands[sparsity.operand]), threads)) {
      Labels& labels = sparsity.counts.emplace_back(Sparsity::Count{{}, count}).labels;
      for (const int axis : axes) labels.push_back(term.axes[axis]);
    }
  }
}

std::vector<Tensor> in_planned_order(const Job& job, std::vector<Tensor> operands) {
  for (const Sparsity& sparsity : job.sparse) {
    Tensor& operand = operands[sparsity.operand];
    operand = sorted_by(operand, sorting_strides(job, sparsity));
  }
  return operands;
}

}  // namespace einfold
