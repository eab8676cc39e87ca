#include "contract/gradient/gradient.h"

#include <numeric>

#include "base/errors.h"
#include "base/log.h"
#include "contract/checkpoint/digest.h"
#include "contract/gradient/nest_search.h"
#include "contract/gradient/steps_run.h"
#include "contract/schedule/compile.h"
#include "machine/node_share.h"
#include "machine/recent_machine.h"
#include "runtime/borrowing.h"
#include "runtime/packed.h"

namespace einfold::gradient {
namespace {

// The value's tree, with the labels that its plan slices.
Tree tree_of(const Contraction& planned, const Job& job) {
  const Report::Outline& outline = *planned.report().outline;
  const std::vector<std::string>& names = job.expression.names;
  Tree tree{outline.ssa_path};
  for (const std::string& name : outline.sliced) {
    const auto found = std::ranges::find(names, name);
    if (found != names.end()) tree.sliced.push_back(static_cast<Label>(found - names.begin()));
  }
  add_labels(tree.sliced, job.given_slices);
  return tree;
}

// The machine that all ranks plan for: rank 0's rates, and the least of everything else.
Machine least_of(Group& group, Machine machine, const Settings& local) {
  machine.rates = group.gather(machine.rates).front();
  machine.host_budget = group.least(machine.usable_host_bytes());
  machine.store_chunk_bytes.reset();
  machine.sparse_bytes = 0;
  machine.device_budget = group.least(machine.device_budget);
  machine.scratch_budget = group.least(machine.scratch_budget / sharers_of(local, Tier::host));
  machine.devices.resize(group.least(machine.device_count()));
  machine.surpluses.clear();
  return machine;
}

class GradientPlan {
 public:
  // With ranks it is collective. `saved` is a checkpoint's state, whose tree and loops are kept.
  GradientPlan(const Call& call, const Contraction& planned, Task task, const CallTensors& tensors,
               Group& group, const SavedWork* saved)
      : task_(std::move(task)), local_(call.settings()) {
    const TraceSpan span("plan", "plan gradients");
    const Tree tree = tree_of(planned, task_.job);
    const bool is_forecast = std::ranges::any_of(tensors.inputs, is_description);
    discover(call, tensors, tree, group, is_forecast);
    const Machine common = group.size() > 1 ? least_of(group, machine_, local_) : machine_;
    const Setting setting{task_, common, group.size()};
    const std::optional<SavedState> state =
        saved != nullptr ? saved->parse(group.broadcast_text(saved->text(), 0)) : std::nullopt;
    if (!state) {
      choose(call, planned, setting, tree);
    } else if (!state->steps.empty()) {
      steps_ = plan_steps(setting, state->nest.tree, local_.search);
    } else {
      if (may_sweep()) sweep_ = compile_sweep(setting, state->nest);
      if (!sweep_)
        saved->refuse("was begun with larger budgets, or with its tensors in other places");
    }
    describe(common);
    if (group.size() > 1) group.require_same("their plans for gradients", signature());
    if (sweep_ && !is_forecast) kernels_.emplace(*sweep_, machine_);
    if (is_logged(EINFOLD_LOG_INFO)) log_info("planned ", trim(make_report(outline_).text()));
  }

  const Task& task() const { return task_; }
  const Report::Outline& outline() const { return outline_; }
  DeviceId device() const { return machine_.devices.front(); }
  Index arena_bytes() const { return sweep_ ? sweep_->arena_bytes : 0; }

  // Whether the memory that the plan needs is still available.
  bool still_fits() const {
    const auto has_room = [](DeviceId device, Index bytes) {
      return bytes <= negligible_bytes || bytes <= cached_bytes(device) ||
             bytes <= free_bytes(device, {.cached_bytes = obtainable_bytes});
    };
    if (steps_) {
      const auto [on_device, on_host, in_scratch] = steps_->tier_bytes;
      return has_room(device(), 2 * on_device) && has_room({}, 2 * on_host);
    }
    return std::ranges::all_of(std::span(machine_.devices).first(sweep_.value().devices),
                               [&](DeviceId each) { return has_room(each, arena_bytes()); });
  }

  Report run(const Call& call, const CallTensors& tensors, Group& group, SavedWork* saved) const {
    return call.run("value_and_grad", tensors.inputs, tensors.results, [&](OpenTensors& open) {
      const RunContext context{call, task_, machine_, tensors, open, group, saved};
      Report::Outline outline = outline_;
      if (steps_) {
        outline.usage = run_steps(*steps_, context, local_);
        outline.usage.methods = outline_.usage.methods;
      } else {
        static_cast<Figures&>(outline.usage) = kernels_.value().run(sweep_.value(), context);
      }
      if (call.group()) gather_outline(group, group.size(), outline);
      return make_report(std::move(outline));
    });
  }

 private:
  void discover(const Call& call, const CallTensors& tensors, const Tree& tree, Group& group,
                bool is_forecast) {
    Demand demand = demand_of(tensors.inputs, tensors.results);
    demand.forecast = is_forecast;
    demand.small = multiplications_of(task_.job.expression, tree) < cpu_multiplications;
    for (const Tensor& result : tensors.results) {
      if (!demand.operand_gpu && lacks_pages(result))
        demand.unallocated_result += byte_span(result).high;
    }
    if (group.size() > 1) local_ = with_node_share(call.settings(), group, demand);
    machine_ = discover_machine(local_, demand);
  }

  // With two operands there is nothing to keep. A sweep would make a sparse operand dense, and has
  // no way to a rank's block.
  bool may_sweep() const {
    return task_.job.operands.size() > 2 && !task_.is_empty() && task_.sparse.empty() &&
           std::ranges::none_of(task_.layouts.inputs, &Tensor::is_block) &&
           std::ranges::none_of(task_.layouts.results, &Tensor::is_block);
  }

  void choose(const Call& call, const Contraction& planned, const Setting& setting,
              const Tree& tree) {
    steps_ = plan_steps(setting, tree, local_.search);
    // Without room for their values, the steps are at worst one contraction for each gradient.
    double& seconds = steps_->figures.estimated_seconds;
    if (steps_->lacks_room) {
      seconds = std::max(seconds, planned.report().outline->usage.estimated_seconds *
                                      count_of(task_.layouts.parts));
    }
    if (!may_sweep()) return;
    const bool keeps_slices = task_.job.keeps_slices;
    // A search against the clock would give each rank another tree.
    const bool is_free = planned.subscripts().path.empty() && !keeps_slices &&
                         (setting.ranks == 1 || !local_.search.seconds);
    sweep_ = find_sweep(setting, {tree, is_free, local_.search, call.control().should_stop,
                                  keeps_slices ? HUGE_VAL : seconds});
    if (sweep_) steps_.reset();
  }

  std::string signature() const {
    std::string text = concat(digest_of_job(task_.job), " ", outline_.details->text(), " ",
                              sweep_ ? sweep_->sums.size() : std::ssize(steps_.value().steps));
    for (const auto& [left, right] : outline_.ssa_path) text += concat(" ", left, ",", right);
    for (const Part& part : task_.layouts.parts) text += concat(" ", part.input, ":", part.result);
    return "a plan with the digest " + digest_of_text(text);
  }

  void describe(const Machine& common) {
    const Job& job = task_.job;
    outline_.operation = "value_and_grad";
    outline_.title = "gradients of " + title_of(job);
    outline_.budgets = Budgets::of(machine_);
    Usage& usage = outline_.usage;
    for (const DeviceId each :
         std::span(common.devices).first(sweep_ ? sweep_->devices : common.devices.size()))
      usage.devices.push_back(each.name());
    std::vector<JsonMembers> loops;
    std::string text;
    if (sweep_) {
      outline_.ssa_path = sweep_->nest.tree.pairs;
      usage.methods = {"one sweep in core"};
      usage.flops = sweep_->flops;
      usage.estimated_seconds = sweep_->seconds;
      usage.hold(device(), sweep_->arena_bytes);
      for (const Loop& loop : sweep_->nest.tiling.loops) {
        const std::string& name = job.expression.names[loop.label];
        if (loop.block == 1) outline_.sliced.push_back(name);
        loops.push_back({{"label", name}, {"extent", loop.extent}, {"block", loop.block}});
        text += concat("over ", name, ": ", loop.count(), " blocks of ", loop.block, " (extent ",
                       loop.extent, ")\n");
      }
    } else {
      outline_.ssa_path = steps_.value().tree.pairs;
      usage.methods = {"separate steps"};
      static_cast<Figures&>(usage) = steps_.value().figures;
    }
    const int recomputed = sweep_ ? sweep_->recomputed : steps_.value().recomputed;
    outline_.details = std::make_shared<const ReportDetails>(
        JsonMembers{{"loops", loops}, {"recomputed_steps", recomputed}},
        concat(text, text.empty() ? "" : "\n",
               report_row("recomputed", counted(recomputed, "step"))));
  }

  Task task_;
  Settings local_;   // this rank's
  Machine machine_;  // as is this
  std::optional<Sweep> sweep_;
  std::optional<SweepKernels> kernels_;
  std::optional<Steps> steps_;  // if there is no sweep
  Report::Outline outline_;
};

std::shared_ptr<const GradientPlan> find_or_make(const Call& call, const Contraction& planned,
                                                 const CallTensors& tensors, Group& alone) {
  PlanKey key = key_of(call.settings(), planned.subscripts());
  key.add(planned.report().outline->ssa_path);
  key.add(planned.report().outline->sliced);
  key.add(tensors.inputs);
  key.add(tensors.results);
  key.add(is_unit_cotangent(tensors.inputs.back()));
  for (const Part& part : tensors.parts) key.add(part.input, part.result, part.conjugated);
  auto& cache = PlanCache<GradientPlan>::instance();
  std::shared_ptr<const GradientPlan> plan = cache.find(key);
  if (plan && plan->still_fits()) return plan;
  plan = std::make_shared<const GradientPlan>(
      call, planned, make_task(planned.subscripts(), tensors, call.settings()), tensors, alone,
      nullptr);
  cache.insert(key, plan);
  return plan;
}

Report plan_and_run(const Call& call, const Contraction& planned, const CallTensors& tensors,
                    Group& group) {
  const std::string& folder = call.settings().checkpoint;
  std::shared_ptr<const GradientPlan> plan;
  std::optional<Task> task;
  std::optional<SavedWork> saved;
  if (folder.empty() && !call.group()) {
    plan = find_or_make(call, planned, tensors, group);
  } else {
    task = make_task(planned.subscripts(), tensors, call.settings());
    if (!folder.empty()) saved.emplace(folder, group.rank(), *task);
    plan = std::make_shared<const GradientPlan>(call, planned, *task, tensors, group,
                                                saved ? &*saved : nullptr);
  }
  check_addresses(tensors);
  if (plan->arena_bytes() > modest_bytes(plan->device())) planned.note_large_arena();
  Report report = plan->run(call, tensors, group, saved ? &*saved : nullptr);
  if (saved) saved->remove();
  return report;
}

// Runs `work` with the call's ranks, or with this process alone.
Report with_group(Call& call, bool has_ranks, const std::function<Report(Group&)>& work) {
  call.check_is_no_forecast();
  if (!has_ranks) {
    thread_local Group alone;
    return work(alone);
  }
  Report report;
  call.together([&](Group& group) { report = work(group); });
  return report;
}

}  // namespace

Report differentiate(Call call, const Contraction& planned, const std::vector<Tensor>& given,
                     const Derivatives& derivatives) {
  const bool has_ranks = planned.compiled() == nullptr ||
                         call.wants_ranks(given, derivatives.gradients) ||
                         (derivatives.cotangent && derivatives.cotangent->is_block()) ||
                         (derivatives.value && derivatives.value->is_block());
  return with_group(call, has_ranks, [&](Group& group) {
    if (call.control().scales())
      fail_value("gradients take no alpha or beta. Scale the cotangent.");
    const auto fitted = fit_text_operands(planned.subscripts(), given);
    const std::vector<Tensor>& operands = fitted ? *fitted : given;
    check_operands(operands, planned.layouts());
    const CallTensors tensors = gather_tensors(operands, derivatives, planned.result());
    check_data(tensors.inputs.back(), "the cotangent");
    if (group.size() > 1 && std::ranges::any_of(tensors.results, is_named_file))
      fail_value("ranks cannot write a gradient or its value to a file. Give arrays, or blocks.");
    return plan_and_run(call, planned, tensors, group);
  });
}

Report differentiate(const Call& call, const Subscripts& subscripts,
                     const std::vector<Tensor>& operands, const Derivatives& derivatives) {
  // The result is not allocated. A cotangent in a file may be larger than the host's memory.
  const Tensor file = output_file("");
  const bool is_in_file = derivatives.cotangent && derivatives.cotangent->place == Place::file;
  const Call planning(call.settings().checkpoint.empty() ? call.shared_settings()
                                                         : with_checkpoint(call.settings(), ""),
                      {.should_stop = call.control().should_stop});
  const Contraction planned(planning, {subscripts, operands, is_in_file ? &file : nullptr});
  return differentiate(call, planned, operands, derivatives);
}

Report estimate(Call call, const Contraction& planned, std::vector<int> gradient_of) {
  const std::vector<Tensor>& operands = planned.layouts();
  if (gradient_of.empty()) {
    gradient_of.resize(operands.size());
    std::iota(gradient_of.begin(), gradient_of.end(), 0);
  }
  const auto dense_like = [](const Tensor& tensor) {
    Tensor dense{.dtype = tensor.dtype, .shape = tensor.shape};
    if (is_on_gpu(tensor))
      std::tie(dense.place, dense.device) = std::tie(tensor.place, tensor.device);
    std::tie(dense.whole_shape, dense.origin) = std::tie(tensor.whole_shape, tensor.origin);
    return dense;
  };
  Derivatives derivatives{
      dense_like(planned.result()), dense_like(planned.result()), {}, gradient_of};
  for (int i = 0; i < std::min(count_of(operands), count_of(gradient_of)); ++i) {
    const int place = gradient_of[i];
    if (place < 0 || place >= count_of(operands)) continue;
    if (place >= count_of(derivatives.gradients)) derivatives.gradients.resize(place + 1);
    Tensor& gradient = derivatives.gradients[place] = dense_like(operands[i]);
    if (kind_of(gradient.dtype) < Kind::real) gradient.dtype = planned.result().dtype;
  }
  return with_group(call, planned.compiled() == nullptr, [&](Group& group) {
    const CallTensors tensors = gather_tensors(operands, derivatives, planned.result());
    const GradientPlan plan(call, planned,
                            make_task(planned.subscripts(), tensors, call.settings()), tensors,
                            group, nullptr);
    Report::Outline outline = plan.outline();
    outline.usage.flops /= group.size();
    if (call.group()) gather_outline(group, group.size(), outline);
    return make_report(std::move(outline));
  });
}

void forget_plans() { PlanCache<GradientPlan>::instance().clear(); }

}  // namespace einfold::gradient
