#include "contract/small_plan.h"

#include <algorithm>

#include "base/text.h"
#include "contract/schedule/compile.h"
#include "contract/schedule/planner.h"
#include "device/gpu/short_floats.h"
#include "machine/recent_machine.h"
#include "path/search.h"

namespace einfold {
namespace {

const std::string& operand_name(int number) {
  static const auto* const names = [] {
    auto* all = new std::array<std::string, few_operands>;
    for (int i = 0; i < few_operands; ++i) all->at(i) = concat("operand ", i);
    return all;
  }();
  return names->at(number);
}

// What jobs share if only their strides and their extents above 1 differ.
struct Pattern {
  Pattern(const Einsum& einsum, const Settings& settings)
      : job(make_request(einsum.subscripts, einsum.operands, einsum.out, settings).job) {
    job.symmetries.clear();  // later jobs may lack them, and all are too brief to gain
    const int operands = count_of(job.operands);
    if (!einsum.subscripts.path.empty()) {
      tree = tree_from_path(operands, einsum.subscripts.path);
    } else if (operands <= 2) {
      tree = quick_tree(job.expression);
    }
    if (!tree || operands > 2) return;
    Piece whole = whole_piece_unarranged(job, *tree, false);
    if (count_of(whole) == operands + 1) single_step = std::move(whole);
  }

  Job job;                           // the first job of the pattern
  std::optional<Tree> tree;          // if the extents have no say in it
  std::optional<Piece> single_step;  // if there is no intermediate to lay out
};

// Options that need the search, the tiler or the executor.
bool needs_planner(const Settings& settings) {
  const SearchSettings& search = settings.search;
  return search.seconds || search.trials || search.max_intermediate || settings.slices ||
         settings.strip_exponent || !settings.checkpoint.empty() || !settings.trace_path.empty() ||
         !settings.report_path.empty();
}

// Whether one device's kernels can use all tensors as they are.
bool is_direct(const Call& call, const Einsum& einsum) {
  const auto& [subscripts, operands, out, earlier, is_run] = einsum;
  if (operands.empty() || count_of(operands) > few_operands || earlier != nullptr ||
      !subscripts.sliced.empty() || call.control().scales() || needs_planner(call.settings())) {
    return false;
  }
  const Tensor& first = operands.front();
  const auto is_like_first = [&](const Tensor& tensor) {
    return tensor.dtype == first.dtype && location_of(tensor) == location_of(first) &&
           !tensor.conjugated && std::ranges::count(tensor.shape, 0) == 0;
  };
  return first.place != Place::file &&
         (!gpu::is_short_type(first.dtype) || gpu::reads_short_floats(first.place)) &&
         first.dtype == call.settings().dtype.value_or(first.dtype) &&
         std::ranges::all_of(operands, is_like_first) &&
         std::ranges::none_of(operands, is_description) &&
         (out == nullptr ||
          (is_like_first(*out) && find_overlaps(operands, *out, false, is_run).empty()));
}

std::shared_ptr<const Pattern> find_pattern(const Einsum& einsum, const Settings& settings) {
  PlanKey key = key_of(settings, einsum.subscripts);
  const Tensor& first = einsum.operands.front();
  key.add(first.dtype, first.place, first.device, einsum.out != nullptr);
  for (const Tensor& operand : einsum.operands) {
    std::uint64_t ones = 0;
    for (const Index extent : operand.shape) ones = (2 * ones) + (extent == 1 ? 1 : 0);
    key.add(operand.shape.size(), ones);
  }
  auto& cache = PlanCache<Pattern>::instance();
  std::shared_ptr<const Pattern> pattern = cache.find(key);
  if (!pattern) cache.insert(key, pattern = std::make_shared<const Pattern>(einsum, settings));
  return pattern;
}

// False if the tensor gives a label another extent than an earlier one did.
bool read_sizes(const Tensor& tensor, const Term& term, int storage, Sizes& sizes) {
  Index dense = 1;
  for (int axis = count_of(tensor.shape) - 1; axis >= 0; --axis) {
    const Label label = term.axes[axis];
    if (label == no_label) continue;
    Index& extent = sizes.extents[label];
    if (extent != 0 && extent != tensor.shape[axis]) return false;
    extent = tensor.shape[axis];
    sizes.stride(storage, label) += tensor.strides.empty() ? dense : tensor.strides[axis];
    dense *= extent;
  }
  return true;
}

Job resized(Job job, const Sizes& sizes) {
  job.expression.extents = sizes.extents;
  const auto set_strides = [&](Home& home, const Term& term) {
    std::ranges::transform(term.labels, home.strides.begin(),
                           [&](Label label) { return sizes.stride(home.storage, label); });
  };
  for (Home& home : job.operands) set_strides(home, job.expression.inputs[home.storage]);
  set_strides(job.output, job.expression.output);
  return job;
}

Report::Outline outline_of(const SmallPlan& plan, const Tree& tree) {
  const DeviceId device = plan.machine->devices.front();
  Report::Outline outline{
      .title = title_of(count_of(tree.pairs) + 1, plan.result.dtype, plan.result.shape),
      .usage = {{.flops = plan.program.flops, .estimated_seconds = plan.program.seconds},
                {device.name()}},
      .budgets = Budgets::of(*plan.machine),
      .ssa_path = tree.pairs};
  outline.usage.hold(device, plan.program.arena_bytes);
  return outline;
}

}  // namespace

std::optional<SmallPlan> plan_small(const Call& call, const Einsum& einsum) {
  if (!is_direct(call, einsum)) return std::nullopt;
  const std::vector<Tensor>& operands = einsum.operands;
  for (int i = 0; i < count_of(operands); ++i) check_layout(operands[i], operand_name(i));
  std::shared_ptr<const Pattern> pattern = find_pattern(einsum, call.settings());
  // Intermediates would be in float32, and operands would have to be widened to meet them.
  if (gpu::is_short_type(operands.front().dtype) && !pattern->single_step) return std::nullopt;
  const Expression& terms = pattern->job.expression;

  const size_t labels = terms.extents.size();
  Sizes sizes{std::vector<Index>(labels), std::vector<Index>(labels * (operands.size() + 1))};
  for (int i = 0; i < count_of(operands); ++i) {
    if (!read_sizes(operands[i], terms.inputs[i], i, sizes)) return std::nullopt;
  }
  Shape shape(terms.output.axes.size());
  std::ranges::transform(terms.output.axes, shape.begin(),
                         [&](Label label) { return label == no_label ? 1 : sizes.extents[label]; });
  Tensor result = make_result(operands, einsum.out, shape, operands.front().dtype);
  read_sizes(result, terms.output, count_of(operands), sizes);

  Demand demand = demand_of(operands, {});
  demand.small = true;
  if (einsum.out == nullptr) demand.unallocated_result = byte_span(result).high;
  if (demand.unallocated_result > negligible_bytes) return std::nullopt;
  std::shared_ptr<const Machine> machine = recent_machine(call.settings(), demand);
  if (machine->device_count() > 1 || !machine->addresses(location_of(result))) return std::nullopt;

  Tree tree = pattern->tree.value_or(Tree{});
  Piece arranged;
  if (!pattern->single_step) {
    const Job job = resized(pattern->job, sizes);
    if (!pattern->tree) tree = quick_tree(job.expression);
    arranged = whole_piece(job, tree, false);
  }
  std::optional<DirectProgram> program = compile_directly(
      pattern->job, pattern->single_step ? *pattern->single_step : arranged, sizes, *machine);
  if (!program) return std::nullopt;

  SmallPlan plan{std::move(result), machine, std::move(*program), {}};
  Report::Outline outline = outline_of(plan, tree);
  plan.report =
      deferred_report(std::move(outline), [pattern = std::move(pattern), sizes = std::move(sizes),
                                           tree = std::move(tree), machine = std::move(machine)] {
        const Job job = resized(pattern->job, sizes);
        return Schedule{job, tree, *machine, compile_untiled(job, tree, *machine)};
      });
  return plan;
}

void forget_patterns() { PlanCache<Pattern>::instance().clear(); }

}  // namespace einfold
