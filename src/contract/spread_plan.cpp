#include "contract/spread_plan.h"

#include "base/errors.h"
#include "base/log.h"
#include "contract/checkpoint/checkpoint.h"
#include "contract/checkpoint/digest.h"
#include "contract/spread/shared_tree.h"
#include "contract/spread/spread_report.h"
#include "contract/spread/spread_run.h"
#include "contract/spread_request.h"
#include "expr/network.h"
#include "machine/node_share.h"

namespace einfold {
namespace {

RankSetup setup_for(Group& group, const Einsum& einsum, const Settings& settings,
                    const Tensor& result) {
  Demand demand = demand_of(einsum.operands, {&result, 1});
  demand.forecast = settings.forecast_ranks > 0;
  if (einsum.out == nullptr) demand.unallocated_result = byte_span(result).high;
  if (is_on_gpu(result)) demand.operand_gpu = location_of(result);
  RankSetup setup{demand.forecast ? 0 : group.rank(),
                  demand.forecast ? settings : with_node_share(settings, group, demand),
                  demand,
                  {}};
  setup.settings.checkpoint.clear();
  const bool has_descriptions = std::ranges::any_of(einsum.operands, is_description);
  setup.demand.forecast = group.largest(demand.forecast || has_descriptions ? 1 : 0) == 1;
  setup.machine = discover_machine(setup.settings, setup.demand);
  return setup;
}

// The machine that all ranks plan for: rank 0's devices and rates, and the smallest budgets.
Machine common_machine(Group& group, const RankSetup& setup) {
  struct Capacity {
    Rates rates;
    Place place;
    int devices;
    Index host_budget;
    Index scratch_budget;
  };
  const Machine& own = setup.machine;
  const std::vector<Capacity> all = group.gather(
      Capacity{own.rates, own.devices.front().place, own.device_count(), own.usable_host_bytes(),
               own.scratch_budget / sharers_of(setup.settings, Tier::host)});
  Machine machine{.devices = std::vector<DeviceId>(all.front().devices, {all.front().place}),
                  .rates = all.front().rates};
  for (const Capacity& capacity : all) {
    machine.host_budget = std::min(machine.host_budget, capacity.host_budget);
    machine.scratch_budget = std::min(machine.scratch_budget, capacity.scratch_budget);
  }
  return machine;
}

}  // namespace

class SpreadPlan::Planned {
 public:
  Planned(Group& group, const Call& call, const Einsum& einsum, const Planned* earlier)
      : request(gather_request(group, call, einsum)), job(request.job) {
    const Settings& settings = call.settings();
    const TraceSpan span("plan", "plan over ranks");
    for (const Tensor& operand : einsum.operands) layouts.push_back(layout_of(operand));
    RankSetup setup = setup_for(group, einsum, settings, request.result);
    is_forecast = setup.demand.forecast;
    job.ranks = settings.forecast_ranks > 0 ? settings.forecast_ranks : group.size();
    job.machine = common_machine(group, setup);
    if (job.durable && !is_forecast) resumed = read_rank_state(group, settings.checkpoint, job.job);

    const Settings shares = setup.settings;
    explain_shares(shares, [&] {
      if (resumed) {
        job.job.keeps_slices = resumed->keeps_slices;
        spread = resume_spread(job, resumed->tree, resumed->cuts, resumed->grids, resumed->layouts);
      } else {
        spread = plan_spread(job, tree_for(group, call, einsum, setup, earlier));
      }
      plan.emplace(job, spread, std::move(setup));
    });
    sliced = spread_sliced_labels(group, job, spread, *plan);
    report = spread_report(group, job, spread, *plan, sliced, plan->usage());
    signature = "a contraction with the digest " +
                digest_of_text(format_rank_state(initial_rank_state(job, spread)));
    group.require_same("their plans", signature);
    if (group.rank() == 0 && is_logged(EINFOLD_LOG_INFO)) log_info("planned ", trim(report.text()));
  }
  Planned(const Planned&) = delete;
  Planned& operator=(const Planned&) = delete;
  ~Planned() = default;

  bool matches(const Call& call, const Einsum& einsum) const {
    const Tensor& out = *einsum.out;
    const bool to_file = is_named_file(out) && is_named_file(request.result);
    return !is_forecast && !job.durable && update_of(call.control()) == job.job.output.update &&
           std::ranges::equal(einsum.operands, layouts, has_layout) &&
           (to_file || has_layout(out, request.result)) &&
           (job.output_waits || find_overlaps(einsum.operands, out, false, true).empty());
  }

  GatheredRequest request;
  SpreadJob& job;
  std::vector<Tensor> layouts;
  bool is_forecast = false;
  std::optional<RankState> resumed;
  Spread spread;
  std::optional<RankPlan> plan;
  Labels sliced;
  Report report;
  std::string signature;

 private:
  Tree tree_for(Group& group, const Call& call, const Einsum& einsum, const RankSetup& setup,
                const Planned* earlier) {
    PlanRequest wanted{setup.settings, setup.demand, std::nullopt, call.control().should_stop};
    if (earlier != nullptr) {
      job.job.keeps_slices = earlier->job.job.keeps_slices;
      return earlier->spread.tree;
    }
    if (einsum.earlier != nullptr) {
      job.job.keeps_slices = einsum.earlier->job.keeps_slices;
      return einsum.earlier->tree;
    }
    if (!einsum.subscripts.path.empty()) {
      wanted.tree = tree_from_path(count_of(einsum.operands), einsum.subscripts.path);
    }
    return find_shared_tree(group, job, setup.machine, std::move(wanted));
  }
};

bool SpreadPlan::is_wanted(const Call& call, const Einsum& einsum) {
  const std::string& folder = call.settings().checkpoint;
  return call.wants_ranks(einsum.operands, {einsum.out, einsum.out == nullptr ? 0U : 1U}) ||
         (!folder.empty() && StateFile{folder, true}.exists());
}

Tensor SpreadPlan::describe(Call call, const Einsum& einsum) {
  Tensor result;
  call.together([&](Group& group) { result = gather_request(group, call, einsum).result; });
  return result;
}

SpreadPlan::SpreadPlan(Call call, const Einsum& einsum) {
  call.together([&](Group& group) {
    planned_ = std::make_shared<const Planned>(group, call, einsum, nullptr);
  });
  group_ = call.group();
}

const Tensor& SpreadPlan::result() const { return planned_->request.result; }
const Report& SpreadPlan::report() const { return planned_->report; }
const std::vector<Tensor>& SpreadPlan::layouts() const { return planned_->layouts; }

std::string SpreadPlan::saved_plan() const {
  const Job& job = planned_->job.job;
  return format_saved_plan(job.expression, job.output.dtype, planned_->spread.tree.pairs,
                           planned_->sliced);
}

Report SpreadPlan::cell_report() const {
  const Schedule* schedule = planned_->plan.value().costliest_plan();
  if (schedule == nullptr)
    fail_value("this rank has no part in the plan. Ask rank 0 for the page.");
  return planned_report(std::make_shared<const Schedule>(*schedule));
}

// A single-process checkpoint has another format, so rank 0 finishes the job alone.
Report SpreadPlan::resume_alone(const Call& call, Group& group, const Einsum& einsum) const {
  const std::string& folder = call.settings().checkpoint;
  const Tensor& out = *einsum.out;
  if (out.is_block() || std::ranges::any_of(einsum.operands, &Tensor::is_block)) {
    StateFile{folder}.refuse("was begun by one process, on whole tensors and not on blocks");
  }
  const RankPlan& plan = planned_->plan.value();
  return call.run("einsum", einsum.operands, {&out, 1}, [&](OpenTensors& tensors) {
    Usage usage{{}, plan.usage().devices};
    // Another rank's store cannot be filled from rank 0's, which may be write-only.
    if (out.backing)
      StateFile{folder}.refuse("was begun by one process, whose store ranks cannot share");
    if (group.rank() == 0) {
      warn(concat("the checkpoint in ", folder,
                  " was begun without ranks, so rank 0 finishes it alone."));
      const Call alone = call.nested(call.shared_settings());
      usage = Compiled(alone, einsum).run(alone, einsum.operands, out).outline->usage;
    }
    if (out.place != Place::file) {
      const TensorView whole = TensorView::of(out, tensors.open({}, {&out, 1}, {}, {}).front());
      const std::span<const TensorView> one(&whole, 1);
      const size_t held = group.rank() == 0 ? 1 : 0;
      Redistributor(group, call.settings(), plan.message_bytes(), plan.gpu(), 1)
          .redistribute(one.first(held), one.subspan(held), count_of(out.shape), out.dtype);
    }
    return spread_report(group, planned_->job, planned_->spread, plan, planned_->sliced, usage);
  });
}

Report SpreadPlan::run(Call call, const Einsum& einsum) const {
  Report report;
  call.together([&](Group& group) { report = run_together(call, group, einsum); }, group_);
  return report;
}

Report SpreadPlan::run_together(const Call& call, Group& group, const Einsum& einsum) const {
  const Settings& settings = call.settings();
  const RunControl& control = call.control();
  const Tensor& out = *einsum.out;
  call.check_is_no_forecast();
  group.require_same("their plans", planned_->signature);
  check_operands(einsum.operands, layouts());
  check_data(out, "the output");

  std::optional<RankCheckpoint> checkpoint;
  if (planned_->job.durable) {
    const bool is_local = group.rank() == 0 && StateFile{settings.checkpoint}.exists();
    if (group.largest(is_local ? 1 : 0) == 1) return resume_alone(call, group, einsum);
    checkpoint.emplace(group, settings.checkpoint);
  }
  const std::shared_ptr<const Planned> planned =
      group.least(planned_->matches(call, einsum) ? 1 : 0) == 1
          ? planned_
          : std::make_shared<const Planned>(group, call, einsum, planned_.get());
  check_factors(control, planned->job.job.work_type);
  group.require_same("their factors", concat("alpha ", format_number(control.alpha.real, 17), " + ",
                                             format_number(control.alpha.imag, 17), "i and beta ",
                                             format_number(control.beta.real, 17), " + ",
                                             format_number(control.beta.imag, 17), "i"));

  Tensor result = is_named_file(out) ? planned->request.result : out;
  result.path = out.path;
  Report report = call.run("einsum", einsum.operands, {&result, 1}, [&](OpenTensors& tensors) {
    const RankPlan& plan = planned->plan.value();
    const std::vector<Storage> storages =
        tensors.open(einsum.operands, {&result, 1}, plan.setup().machine,
                     {.copies_operand_stores = planned->job.durable || settings.strip_exponent,
                      .reads_results = update_of(control) == Update::added});
    const SpreadOutcome outcome =
        run_spread(group, {planned->job, planned->spread, plan, storages, control,
                           checkpoint ? &*checkpoint : nullptr, planned->resumed});
    Report counted = spread_report(group, planned->job, planned->spread, plan, planned->sliced,
                                   {outcome.figures, plan.usage().devices}, outcome.is_gpu_aware);
    if (settings.strip_exponent) counted.exponent = outcome.exponent;
    return counted;
  });
  if (checkpoint) checkpoint->remove();
  return report;
}

}  // namespace einfold
