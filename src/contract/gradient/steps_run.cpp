#include "contract/gradient/steps_run.h"

#include <unistd.h>

#include <numeric>

#include "base/errors.h"
#include "contract/checkpoint/digest.h"
#include "contract/contraction.h"
#include "runtime/allocation.h"
#include "runtime/packed.h"
#include "runtime/queues.h"

namespace einfold::gradient {
namespace {

// A step that is modelled to take longer has a checkpoint of its own.
constexpr double long_step_seconds = 10;

constexpr std::array<std::int8_t, 2> zero_and_one{0, 1};

Tensor constant(int number, const Shape& shape) {
  return {&zero_and_one.at(number), DType::int8, shape, Shape(shape.size())};
}

class StepRunner {
 public:
  StepRunner(const Steps& plan, const RunContext& context, const Settings& local)
      : plan_(plan),
        context_(context),
        task_(context.task),
        group_(context.group),
        local_(local),
        results_(context.tensors.results),
        is_begun_(results_.size()) {}

  Usage run() {
    open_results();
    allocate();
    settings_ = nested_settings();
    if (task_.is_empty()) clear_results();
    const size_t first = context_.saved != nullptr ? resume() : 0;
    for (size_t step = first; step < plan_.steps.size(); ++step) {
      check_stop(context_.call.control().should_stop);
      run_step(step);
    }
    return usage_;
  }

 private:
  // Files are opened here, so that steps can add to them and all get their names together.
  void open_results() {
    const auto is_file = [](const Tensor& tensor) { return tensor.place == Place::file; };
    std::vector<Tensor> files;
    std::ranges::copy_if(results_, std::back_inserter(files), is_file);
    if (files.empty()) return;
    const std::vector<Storage> storages = context_.open.open({}, files, context_.machine, {});
    auto storage = storages.begin();
    for (Tensor& result : results_) {
      if (is_file(result)) result = tensor_in(*storage++, result);
    }
  }

  void allocate() {
    for (const Tier tier : {Tier::device, Tier::host, Tier::scratch}) {
      const Index bytes = plan_.tier_bytes.at(static_cast<size_t>(tier));
      const DeviceId where = location_of(tier, context_.machine);
      Storage& storage = tiers_.emplace_back();
      if (bytes == 0) continue;
      held_.hold(where, bytes);
      if (context_.saved != nullptr) {
        storage = Storage::in(context_.saved->data());
      } else {
        storage = rests_.emplace_back(where, bytes, context_.machine.scratch).storage();
      }
    }
    usage_.hold(held_);
  }

  bool holds_values() const { return held_ != Figures{}; }

  std::shared_ptr<const Settings> nested_settings() const {
    const Settings& given = context_.call.settings();
    const Machine& machine = context_.machine;
    const auto [on_device, on_host, in_scratch] = plan_.tier_bytes;
    Remainder left;
    if (given.device_memory && on_device > 0) left.device = machine.device_budget - on_device;
    if (given.host_memory && on_host > 0) left.host = machine.host_budget - on_host;
    Options options = given.options;
    options.set("dtype", name_of(holds_values() ? task_.job.work_type : task_.result_type));
    options.set("casting", "unsafe");
    Settings settings = *narrowed(std::move(options), local_, left, context_.call.group().get());
    // The paths are given, so the search's effort would go into slices alone, once for each step.
    settings.search.seconds.reset();
    settings.search.trials.reset();
    settings.report_path.clear();
    return with_checkpoint(std::move(settings), "");
  }

  size_t resume() {
    SavedWork& saved = *context_.saved;
    const std::vector<Storage> storages =
        context_.open.open(context_.tensors.inputs, {}, context_.machine, {});
    await_stream(storages, context_.call.control().stream);
    std::string text = concat(group_.size());
    for (const Step& step : plan_.steps) {
      const std::optional<Rest>& rest = plan_.rests[step.node];
      text += concat(" ", step.node, "@", rest ? rest->offset : -1);
      for (const Label label : plan_.graph[step.node].labels) text += concat(",", label);
    }
    state_ = {{plan_.tree}, digest_of_text(text)};
    std::optional<SavedState> found = saved.resume(
        context_.tensors, storages, context_.machine.threads, context_.call.control().should_stop);
    if (found && found->steps != state_.steps) saved.warn_of_redo("has other steps");
    if (found && found->steps == state_.steps) state_.regions = std::move(found->regions);
    const auto saved_steps = std::ranges::count_if(
        plan_.steps, [&](const Step& step) { return plan_.rests[step.node].has_value(); });
    state_.regions.resize(group_.least(std::min(std::ssize(state_.regions), saved_steps)));
    saved.data().reserve(std::max<Index>(plan_.tier_bytes.back(), 1));
    saved.commit(state_);
    return state_.regions.size();
  }

  Tensor tensor_of_node(int node) const {
    const Node& each = plan_.graph[node];
    if (each.input != none) return context_.tensors.inputs[each.input];
    if (each.part != none) return results_[task_.layouts.parts[each.part].result];
    const Rest& rest = plan_.rests[node].value();
    Tensor layout{.dtype = task_.job.work_type,
                  .shape = project(task_.job.expression.extents, each.labels)};
    if (const std::optional<Box> block = block_of(layout.shape, group_.rank(), group_.size())) {
      layout.whole_shape = std::exchange(layout.shape, block->extents);
      layout.origin = block->origin;
    }
    return tensor_in(tiers_[static_cast<size_t>(rest.tier)].advanced(rest.offset), layout);
  }

  void contract_into(const Tensor& out, const Subscripts& subscripts,
                     const std::vector<Tensor>& operands, bool adds,
                     const std::shared_ptr<const Settings>& settings) {
    // Resting values are freed on return, so no step may be left running on them.
    const bool stays_on_gpu = std::ranges::all_of(operands, is_on_gpu) && !holds_values();
    void* stream = stays_on_gpu ? context_.shared_stream() : nullptr;
    if (stream == nullptr) await_callers_work();
    is_awaited_ = stream == nullptr;
    const Call call(settings, {.stream = stream,
                               .should_stop = context_.call.control().should_stop,
                               .beta = {adds ? 1.0 : 0.0, 0}});
    const Report report = contract(call, subscripts, operands, out);
    const Report::Outline& done = *report.outline;
    Usage usage = done.per_rank.empty() ? done.usage : done.per_rank[group_.rank()].usage;
    usage.hold(held_);
    usage_.add(usage);
  }

  void await_callers_work() const {
    if (is_awaited_) return;
    std::vector<Storage> storages;
    for (const auto* tensors : {&context_.tensors.inputs, &context_.tensors.results}) {
      for (const Tensor& tensor : *tensors)
        storages.push_back({.device = location_of(data_of(tensor))});
    }
    await_stream(storages, context_.call.control().stream);
  }

  // A sum over no terms is zero, and so is each of its derivatives.
  void clear_results() {
    for (const Tensor& result : results_) {
      const Shape shape = whole_of(result).shape;
      Subscripts::Term term(shape.size());
      std::iota(term.begin(), term.end(), 0);
      contract_into(result, {{term}, term}, {constant(0, shape)}, false, settings_);
    }
  }

  void run_step(size_t number) {
    const Step& step = plan_.steps[number];
    const int part = plan_.graph[step.node].part;
    std::vector<Tensor> operands;
    for (const int leaf : step.leaves) {
      Tensor& operand = operands.emplace_back(tensor_of_node(leaf));
      if (part != none && task_.layouts.parts[part].conjugated)
        operand.conjugated = task_.conjugates(operand, !operand.conjugated);
    }
    // An identity matrix is a view of a vector with a 1 in its middle.
    const Index side = step.identities.empty() ? 0 : std::ranges::max(step.identities);
    std::vector<std::int8_t> diagonals(2 * side);
    if (side > 0) diagonals[side] = 1;
    for (const Index extent : step.identities)
      operands.push_back({&diagonals[side], DType::int8, {extent, extent}, {1, -1}});
    if (!step.ones.empty()) operands.push_back(constant(1, step.ones));

    const Tensor out = tensor_of_node(step.node);
    if (part != none) {
      const int result = task_.layouts.parts[part].result;
      contract_into(out, step.subscripts, operands, is_begun_[result], settings_);
      is_begun_[result] = true;
    } else if (context_.saved == nullptr) {
      contract_into(out, step.subscripts, operands, false, settings_);
    } else {
      run_and_save(number, operands, out);
    }
  }

  void run_and_save(size_t number, const std::vector<Tensor>& operands, const Tensor& out) {
    const Step& step = plan_.steps[number];
    const std::string folder =
        step.seconds < long_step_seconds
            ? ""
            : concat(context_.call.settings().checkpoint, "/gradient-", state_.steps, "-", number);
    contract_into(out, step.subscripts, operands, false, with_checkpoint(*settings_, folder));
    const Rest& rest = plan_.rests[step.node].value();
    state_.regions.push_back(context_.saved->region(rest.offset, rest.bytes));
    context_.saved->commit(state_);
    if (!folder.empty()) rmdir(folder.c_str());
  }

  const Steps& plan_;
  const RunContext& context_;
  const Task& task_;
  Group& group_;
  const Settings& local_;
  std::vector<Tensor> results_;
  std::vector<bool> is_begun_;  // for each result
  std::vector<Allocation> rests_;
  std::vector<Storage> tiers_;
  std::shared_ptr<const Settings> settings_;
  bool is_awaited_ = false;
  SavedState state_;
  Figures held_;
  Usage usage_;
};

}  // namespace

Usage run_steps(const Steps& plan, const RunContext& context, const Settings& local) {
  return StepRunner(plan, context, local).run();
}

std::shared_ptr<const Settings> with_checkpoint(Settings settings, const std::string& folder) {
  settings.checkpoint = folder;
  settings.key += concat("\nfor a gradient, with the checkpoint ", folder);
  return std::make_shared<const Settings>(std::move(settings));
}

}  // namespace einfold::gradient
