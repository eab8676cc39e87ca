#include "contract/schedule/sketch.h"

#include <algorithm>
#include <utility>

namespace einfold {
namespace {

struct Subtree {
  double bytes;  // of its result, in one slice
  double peak;   // bytes live while the result is computed
  int depth;     // recomputed when any of the outermost `depth` loops moves
};

}  // namespace

Program sketch(const Job& job, const Tree& tree, const Machine& machine) {
  const Expression& expression = job.expression;
  Stage stage{.tiling = slice_loops(expression, tree.sliced),
              .cost = {},
              .steps = count_of(tree.pairs),
              .result_home = job.output.where,
              .result_in_output = true,
              .result_labels = expression.output.labels};
  std::vector<double> extents(expression.extents.begin(), expression.extents.end());
  std::vector<int> depths(extents.size());
  std::vector<double> repeats{1};
  for (const Label label : tree.sliced) {
    depths[label] = count_of(repeats);
    repeats.push_back(repeats.back() * std::exchange(extents[label], 1));
  }
  const auto volume = [&](const Labels& labels) {
    double product = 1;
    for (const Label label : labels) product *= extents[label];
    return product;
  };
  const auto element_bytes = static_cast<double>(size_of(job.work_type));

  Cost& cost = stage.cost;
  std::vector<Subtree> subtrees;
  for (const Term& term : expression.inputs) {
    const double bytes = volume(term.labels) * element_bytes;
    Subtree& operand = subtrees.emplace_back(Subtree{bytes, bytes, 0});
    for (const Label label : term.labels) operand.depth = std::max(operand.depth, depths[label]);
    cost.bytes_in += expression.volume(term.labels) * element_bytes;
  }
  LabelTracker tracker(expression);
  double hoisted_bytes = 0;
  for (const auto& [left, right] : tree.pairs) {
    const double flops = volume(tracker.step_labels(left, right)) *
                         flops_per_position(EINFOLD_PRODUCT, job.work_type);
    const double bytes = volume(tracker.labels(tracker.consume(left, right))) * element_bytes;
    const Subtree a = subtrees[left];
    const Subtree b = subtrees[right];
    const int depth = std::max(a.depth, b.depth);
    const double all_three = a.bytes + b.bytes + bytes;
    const double before =
        std::min(std::max(a.peak, a.bytes + b.peak), std::max(b.peak, b.bytes + a.peak));
    subtrees.push_back({bytes, std::max(before, all_three), depth});
    hoisted_bytes += (a.depth < depth ? a.bytes : 0) + (b.depth < depth ? b.bytes : 0);
    cost.flops += flops * repeats[depth];
    cost.seconds += machine.rates.step_seconds(flops, all_three, job.work_type) * repeats[depth];
    if (std::isinf(bytes)) break;  // the peak is already infinite
  }
  cost.memory = subtrees.back().peak + hoisted_bytes;
  cost.bytes_out = expression.volume(expression.output.labels) * element_bytes;
  cost.score = cost.seconds;
  return {.devices = {machine.devices.front()}, .stages = {std::move(stage)}};
}

double spill_seconds(double bytes, const Machine& machine) {
  const bool in_host_memory = 2 * bytes <= static_cast<double>(Allowance(machine).of(Tier::host));
  if (!in_host_memory) return 2 * bytes / machine.rates.file_bandwidth;
  return machine.is_cpu() ? 0 : 2 * bytes / machine.rates.link_bandwidth;
}

StagedSketch sketch_stages(const Job& job, const Tree& tree, const Machine& machine,
                           double max_elements) {
  const Expression& expression = job.expression;
  const auto element_bytes = static_cast<double>(size_of(job.work_type));
  StagedSketch sketch;
  LabelTracker tracker(expression);
  const auto elements_of = [&](int tensor) { return expression.volume(tracker.labels(tensor)); };
  for (const auto& [left, right] : tree.pairs) {
    const double flops = expression.volume(tracker.step_labels(left, right)) *
                         flops_per_position(EINFOLD_PRODUCT, job.work_type);
    const double read = elements_of(left) + elements_of(right);
    const double written = elements_of(tracker.consume(left, right));
    const double seconds =
        machine.rates.step_seconds(flops, (read + written) * element_bytes, job.work_type);
    sketch.in_core_seconds += seconds;
    if (written > max_elements)
      sketch.spill_seconds += spill_seconds(written * element_bytes, machine);
    sketch.largest_bytes = std::max(sketch.largest_bytes, written * element_bytes);
    if (std::isinf(written)) break;
  }
  return sketch;
}

}  // namespace einfold
