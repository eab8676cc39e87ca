#include "path/simplify.h"

#include <optional>

#include "path/builder.h"
#include "path/window.h"

namespace einfold {
namespace {

// Looking at all holders of a label on thousands of tensors would take quadratic time.
constexpr size_t max_host_candidates = 256;

// The smallest neighbour that can take in `tensor` without growing. In any tree the two together
// can then stand in the neighbour's place, and no intermediate grows.
std::optional<int> find_host(TreeBuilder& builder, int tensor, double max_step_bits,
                             const std::vector<bool>& crowded) {
  std::optional<int> host;
  for (const Label label : builder.labels(tensor)) {
    if (crowded[label]) continue;
    for (const int other : builder.holders(label)) {
      if (other == tensor || (host && builder.size(other) >= builder.size(*host))) continue;
      const LabelTracker& tracker = builder.tracker();
      if (bits_of(tracker.result_labels(tensor, other), builder.bits()) <= builder.size(other) &&
          bits_of(tracker.step_labels(tensor, other), builder.bits()) <= max_step_bits) {
        host = other;
      }
    }
  }
  return host;
}

}  // namespace

Scored Simplified::expand(const Expression& whole, const Scored& ending, const CostModel& model,
                          Budget& budget) const {
  Tree beginning = steps;
  for (const Label label : ending.tree.sliced) beginning.sliced.push_back(labels[label]);
  Scored all = score(whole, std::move(beginning), model, budget);
  graft(ending.tree, tensors, count_of(whole.inputs), all.tree);
  all.cost = add_bits(all.cost, ending.cost);
  return all;
}

Simplified simplify_network(const Expression& expression, double max_step_bits, Budget& budget) {
  std::vector<bool> crowded;
  for (const std::vector<int>& holders : holders_of(expression)) {
    crowded.push_back(holders.size() > max_host_candidates);
  }
  TreeBuilder builder(expression, budget);
  for (bool changed = true; changed && !budget.exhausted();) {
    changed = false;
    for (const int tensor : builder.live_tensors()) {
      if (!builder.is_live(tensor) || budget.exhausted()) continue;
      if (const std::optional<int> host = find_host(builder, tensor, max_step_bits, crowded)) {
        builder.contract(tensor, *host);
        changed = true;
      }
    }
  }
  Simplified simplified{{}, builder.tree(), builder.live_tensors(), {}};
  Excerpter excerpter(expression.extents);
  simplified.core = excerpter.excerpt(builder.tracker(), simplified.tensors);
  excerpter.set_output(simplified.core, expression.output.labels);
  simplified.labels = excerpter.originals();
  return simplified;
}

}  // namespace einfold
