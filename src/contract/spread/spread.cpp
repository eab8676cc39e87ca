#include "contract/spread/spread.h"

#include <functional>

#include "contract/schedule/packing.h"
#include "contract/spread/phase_model.h"

namespace einfold {
namespace {

// Cell buffers usually get (a rank's share of the sharded bytes) / share_parts, may grow to (the
// largest sharded tensor) / tensor_parts, and never exceed budget / budget_parts.
constexpr double budget_parts = 4;
constexpr double tensor_parts = 4;
constexpr double share_parts = 4;
constexpr double least_buffer_bytes = MiB;

// Only the `most_cuts` largest intermediates are tried as cuts; in a large tree, all or none.
constexpr int most_cuts = 8;
constexpr int most_pairs_to_refine = 16;

class PhaseBuilder {
 public:
  PhaseBuilder(const SpreadJob& job, const Tree& tree)
      : job_(job), tree_(tree), operands_(count_of(job.operands)), labels_(root() + 1) {
    LabelTracker tracker(job.job.expression);
    for (const auto& [left, right] : tree.pairs) {
      const int node = tracker.consume(left, right);
      if (tree.sliced.empty()) labels_[node] = with_unit(tracker.labels(node));
    }
  }

  void reorder(int node, const Labels& order) {
    if (std::ranges::is_permutation(order, labels_[node])) labels_[node] = order;
  }

  // Searches for the grids, unless they were `saved`.
  Spread build(std::vector<int> cuts, const SpreadChoices* saved = nullptr) const {
    std::ranges::sort(cuts);
    Spread spread{tree_, cuts, job_.operands};
    cuts.push_back(root());
    for (const int end : cuts) {
      Phase phase = piece(end, spread.cuts);
      const bool is_last = end == root();
      const int number = count_of(spread.phases);
      PhaseModel model(job_, spread.tensors, phase, is_last ? job_.output.labels : labels_[end],
                       is_last ? &job_.output : nullptr);
      if (saved != nullptr) model.fix_width(has(saved->wide, number));
      const Grid grid =
          saved != nullptr ? Grid{saved->grids[number].cuts, job_.ranks} : choose_grid(model);
      model.evaluate(grid, model.locality(grid), &phase);
      if (is_last) spread.ends_in_output = may_end_in_output(phase);
      if (spread.ends_in_output) {
        phase.target = job_.output;
      } else {
        phase.target.dtype = phase.sum_type;
        phase.target.on_gpu = false;
      }
      const Distribution in_file{phase.target.labels, phase.target.dtype, Layout::shared};
      spread.tensors.push_back(job_.durable ? in_file : phase.target);
      if (!is_last) spread.tensors.back().symmetry = symmetry_at(end);
      spread.phases.push_back(std::move(phase));
    }
    return spread;
  }

  // A sliced tree is not cut, since a cut stores a whole intermediate. A cut also drops exponents.
  std::vector<int> possible_cuts() const {
    std::vector<int> nodes;
    if (!tree_.sliced.empty() || job_.job.slice_range || job_.strips_exponent) return nodes;
    const Machine& machine = job_.machine;
    const double room = std::min<double>(machine.host_budget + machine.scratch_budget, size_limit);
    for (int node = operands_; node < root(); ++node) {
      if (2 * bytes_at(node) < std::min(room * job_.ranks, double{size_limit}))
        nodes.push_back(node);
    }
    std::ranges::stable_sort(nodes, std::greater{}, [&](int node) { return bytes_at(node); });
    nodes.resize(std::min(count_of(nodes), most_cuts));
    return nodes;
  }

  double seconds_of(const Spread& spread) const {
    double seconds = 0;
    for (const Phase& phase : spread.phases) seconds += phase.seconds;
    for (const int node : spread.cuts) {
      const double share = bytes_at(node) / job_.ranks;
      const Rates& rates = job_.machine.rates;
      const bool spills = 3 * share > static_cast<double>(job_.machine.host_budget);
      seconds += spills ? 2 * share / rates.file_bandwidth : share / cpu_rates(1).fresh_memory;
    }
    return seconds;
  }

 private:
  int root() const { return operands_ + count_of(tree_.pairs) - 1; }

  double bytes_at(int node) const {
    return job_.job.expression.volume(std::span(labels_[node]).subspan(1)) *
           static_cast<double>(size_of(job_.job.work_type));
  }

  std::vector<LabelGroup> symmetry_at(int node) const {
    const Job& job = job_.job;
    if (job.symmetries.empty()) return {};
    Value value{{labels_[node].begin() + 1, labels_[node].end()}};
    value.symmetry =
        Subnetwork(job.expression, job.symmetries, piece(node, {}).inputs, value.labels).groups();
    return packable_groups(value);
  }

  Labels with_unit(Labels labels) const {
    labels.insert(labels.begin(), job_.unit_label());
    return labels;
  }

  // A sum can be formed in the output only if the output has its type and is no shared file.
  bool may_end_in_output(const Phase& phase) const {
    const Distribution& output = job_.output;
    const bool can_sum = output.dtype == phase.sum_type && output.layout != Layout::shared;
    return !job_.output_waits && !job_.durable && (can_sum || !phase.is_summed);
  }

  // The steps from the operands and the cuts up to `end`.
  Phase piece(int end, const std::vector<int>& cuts) const {
    std::vector<int> leaves;
    std::vector<int> steps;
    for (std::vector<int> open{end}; !open.empty();) {
      const int node = open.back();
      open.pop_back();
      const bool is_leaf = node < operands_ || (node != end && has(cuts, node));
      (is_leaf ? leaves : steps).push_back(node);
      if (is_leaf) continue;
      for (const int child : tree_.pairs[node - operands_]) open.push_back(child);
    }
    std::ranges::sort(leaves);
    std::ranges::sort(steps);
    Phase phase{.tree = {{}, tree_.sliced}};
    std::vector<int> numbers(end + 1);
    for (const int leaf : leaves) {
      numbers[leaf] = count_of(phase.inputs);
      const auto earlier_phase = std::ranges::find(cuts, leaf) - cuts.begin();
      phase.inputs.push_back(leaf < operands_ ? leaf : operands_ + static_cast<int>(earlier_phase));
    }
    for (const int step : steps) {
      numbers[step] = count_of(leaves) + count_of(phase.tree.pairs);
      const auto& [left, right] = tree_.pairs[step - operands_];
      phase.tree.pairs.push_back({numbers[left], numbers[right]});
    }
    return phase;
  }

  const SpreadJob& job_;
  const Tree& tree_;
  int operands_;
  std::vector<Labels> labels_;  // of each intermediate; empty for a sliced tree
};

Spread zeros(const SpreadJob& job, const Tree& tree) {
  Spread spread{tree, {}, job.operands};
  Distribution& last = spread.tensors.emplace_back(job.output);
  last.dtype = job.job.work_type;
  if (last.layout != Layout::shared) return spread;
  const Shape shape = last.box_of(0, job.extents()).extents;
  last.layout = Layout::blocks;
  for (int rank = 0; rank < job.ranks; ++rank) {
    last.blocks.push_back(default_block(shape, rank, job.ranks));
  }
  return spread;
}

}  // namespace

double Distribution::bytes_in(const Shape& extents) const {
  return static_cast<double>(size_of(dtype)) * volume_in(extents, labels);
}

std::optional<Cut> Distribution::as_cut(const Shape& extents) const {
  for (int axis = 0; axis < count_of(labels) && layout == Layout::blocks; ++axis) {
    Cut cut{labels[axis], {0}};
    Box slab = project(Box::whole(extents), labels);
    for (const Box& block : blocks) {
      slab.origin[axis] = cut.edges.back();
      slab.extents[axis] = block.empty() ? 0 : block.extents[axis];
      if (!block.empty() && block != slab) break;
      cut.edges.push_back(cut.edges.back() + slab.extents[axis]);
    }
    if (cut.ways() == std::ssize(blocks) && cut.edges.back() == extents[cut.label]) return cut;
  }
  return std::nullopt;
}

BufferAllowance buffer_allowance(const SpreadJob& job) {
  const Shape extents = job.extents();
  double sharded = 0;
  double largest = 0;
  bool has_blocks = false;
  for (int i = 0; i <= count_of(job.operands); ++i) {
    const Distribution& distribution = i < count_of(job.operands) ? job.operands[i] : job.output;
    const double bytes = distribution.layout == Layout::copies ? 0 : distribution.bytes_in(extents);
    sharded += bytes;
    largest = std::max(largest, bytes);
    has_blocks = has_blocks || distribution.layout == Layout::blocks;
  }
  const double budget = static_cast<double>(job.machine.host_budget) / budget_parts;
  if (!has_blocks && job.output.layout == Layout::copies) return {budget, budget};
  const double usual = std::max(sharded / job.ranks / share_parts, least_buffer_bytes);
  return {std::min(usual, budget), std::min(std::max(usual, largest / tensor_parts), budget)};
}

Spread plan_spread(const SpreadJob& job, const Tree& tree) {
  if (std::ranges::count(job.extents(), 0) > 0) return zeros(job, tree);
  const PhaseBuilder builder(job, tree);

  Spread best = builder.build({});
  const auto consider = [&](const std::vector<int>& cuts) {
    Spread other = builder.build(cuts);
    if (builder.seconds_of(other) < builder.seconds_of(best)) best = std::move(other);
  };
  const std::vector<int> nodes = builder.possible_cuts();
  if (!nodes.empty()) consider(nodes);
  if (nodes.size() < 2 || count_of(tree.pairs) > most_pairs_to_refine) return best;
  for (const int node : nodes) {
    std::vector<int> cuts = best.cuts;
    if (std::erase(cuts, node) == 0) cuts.push_back(node);
    consider(cuts);
  }
  return best;
}

SpreadChoices choices_of(const SpreadJob& job, const Spread& spread) {
  SpreadChoices choices{spread.cuts};
  for (const Phase& phase : spread.phases) {
    if (phase.sum_type != job.job.work_type) choices.wide.push_back(count_of(choices.grids));
    choices.grids.push_back(phase.grid);
    choices.layouts.push_back(phase.target.labels);
  }
  return choices;
}

Spread resume_spread(const SpreadJob& job, const Tree& tree, const SpreadChoices& choices) {
  PhaseBuilder builder(job, tree);
  for (size_t i = 0; i + 1 < choices.layouts.size(); ++i)
    builder.reorder(choices.cuts[i], choices.layouts[i]);
  return builder.build(choices.cuts, &choices);
}

}  // namespace einfold
