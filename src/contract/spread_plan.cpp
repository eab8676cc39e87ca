#include "contract/spread_plan.h"

#include "base/errors.h"
#include "base/log.h"
#include "contract/checkpoint/digest.h"
#include "contract/schedule/sparse_job.h"
#include "contract/sparse_operands.h"
#include "contract/spread/shared_tree.h"
#include "contract/spread/spread_report.h"
#include "contract/spread/spread_run.h"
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

void SpreadPlan::make(Group& group, const Call& call, const Einsum& einsum,
                      const SpreadPlan* earlier) {
  const Settings& settings = call.settings();
  job_ = gather_request(group, call, einsum, result_);
  const TraceSpan span("plan", "plan over ranks");
  describe_sparse(job_.job, einsum.operands, settings);
  job_.sparse = share_sparsities(group, job_.job.sparse);
  std::ranges::transform(einsum.operands, std::back_inserter(layouts_), layout_of);
  twins_ = find_twins(einsum.operands);
  RankSetup setup = setup_for(group, einsum, settings, result_);
  job_.ranks = settings.forecast_ranks > 0 ? settings.forecast_ranks : group.size();
  job_.machine = common_machine(group, setup);
  const auto saved = job_.durable && !setup.demand.forecast
                         ? read_checkpoint({settings.checkpoint, true}, job_.job, &group)
                         : std::nullopt;
  explain_shares(setup.settings, [&] {
    if (saved) {
      job_.job.keeps_slices = saved->keeps_slices;
      spread_ = resume_spread(job_, saved->tree, saved->spread);
    } else if (earlier != nullptr) {
      job_.job.keeps_slices = earlier->job_.job.keeps_slices;
      spread_ = plan_spread(job_, earlier->spread_.tree);
    } else {
      std::optional<Tree> tree = given_tree(einsum, job_.job);
      if (einsum.earlier == nullptr) {
        tree = find_shared_tree(group, job_, setup.machine,
                                {setup.settings, setup.demand, tree, call.control().should_stop});
      }
      spread_ = plan_spread(job_, tree.value());
    }
    order_entries(job_.job, spread_.tree);
    plan_.emplace(job_, spread_, setup);
  });
  sliced_ = spread_sliced_labels(group, *plan_);
  report_ = spread_report(group, *plan_, sliced_, plan_->usage());
  signature_ = "a contraction with the digest " + digest_of_text(StateFile{.of_ranks = true}.format(
                                                      initial_rank_state(job_, spread_), job_.job));
  group.require_same("their plans", signature_);
  if (group.rank() == 0 && is_logged(EINFOLD_LOG_INFO)) log_info("planned ", trim(report_.text()));
}

bool SpreadPlan::matches(const Call& call, const Einsum& einsum) const {
  const Tensor& out = *einsum.out;
  const bool to_file = is_named_file(out) && is_named_file(result_);
  return !plan_.value().setup().demand.forecast && !job_.durable &&
         update_of(call.control()) == job_.job.output.update &&
         std::ranges::equal(einsum.operands, layouts_, has_layout) &&
         (job_.job.symmetries.empty() || find_twins(einsum.operands) == twins_) &&
         (to_file || has_layout(out, result_)) &&
         (job_.output_waits || find_overlaps(einsum.operands, out, false, true).empty());
}

bool SpreadPlan::is_wanted(const Call& call, const Einsum& einsum) {
  const std::string& folder = call.settings().checkpoint;
  return call.wants_ranks(einsum.operands, {einsum.out, einsum.out == nullptr ? 0U : 1U}) ||
         (!folder.empty() && StateFile{folder, true}.exists());
}

Tensor SpreadPlan::describe(Call call, const Einsum& einsum) {
  Tensor result;
  call.together([&](Group& group) { gather_request(group, call, einsum, result); });
  return result;
}

SpreadPlan::SpreadPlan(Call call, const Einsum& einsum, const SpreadPlan* earlier) {
  call.together([&](Group& group) { make(group, call, einsum, earlier); });
  group_ = call.group();
}

std::string SpreadPlan::saved_plan() const {
  const Job& job = job_.job;
  return format_saved_plan(job.expression, job.output.dtype, spread_.tree.pairs, sliced_);
}

Report SpreadPlan::cell_report() const {
  const Schedule* schedule = plan_.value().costliest_plan();
  if (schedule == nullptr)
    fail_value("this rank has no part in the plan. Ask rank 0 for the page.");
  return planned_report(std::make_shared<const Schedule>(*schedule));
}

// A single-process checkpoint has another format, so rank 0 finishes the job alone.
Report SpreadPlan::resume_alone(const Call& call, const Einsum& einsum) const {
  Group& group = *call.group();
  const std::string& folder = call.settings().checkpoint;
  const Tensor& out = *einsum.out;
  if (out.is_block() || std::ranges::any_of(einsum.operands, &Tensor::is_block)) {
    StateFile{folder}.refuse("was begun by one process, on whole tensors and not on blocks");
  }
  const RankPlan& plan = plan_.value();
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
    return spread_report(group, plan, sliced_, usage);
  });
}

Report SpreadPlan::run(Call call, const Einsum& einsum) const {
  Report report;
  call.together([&](Group&) { report = run_together(call, einsum); }, group_);
  return report;
}

Report SpreadPlan::run_together(const Call& call, const Einsum& einsum) const {
  const Settings& settings = call.settings();
  Group& group = *call.group();
  call.check_is_no_forecast();
  group.require_same("their plans", signature_);
  check_operands(einsum.operands, layouts());
  check_data(*einsum.out, "the output");

  std::optional<RankCheckpoint> checkpoint;
  if (job_.durable) {
    const bool is_local = group.rank() == 0 && StateFile{settings.checkpoint}.exists();
    if (group.largest(is_local ? 1 : 0) == 1) return resume_alone(call, einsum);
    checkpoint.emplace(group, settings.checkpoint);
  }
  // A job with a checkpoint never matches: it is planned again, now that the folder is locked.
  if (group.least(matches(call, einsum) ? 1 : 0) == 1) return execute(call, einsum, nullptr);
  return SpreadPlan(call, einsum, this).execute(call, einsum, checkpoint ? &*checkpoint : nullptr);
}

Report SpreadPlan::execute(const Call& call, const Einsum& einsum,
                           RankCheckpoint* checkpoint) const {
  const Settings& settings = call.settings();
  const RunControl& control = call.control();
  const Tensor& out = *einsum.out;
  Group& group = *call.group();
  check_factors(control, job_.job.work_type);
  group.require_same("their factors", concat("alpha ", format_number(control.alpha.real, 17), " + ",
                                             format_number(control.alpha.imag, 17), "i and beta ",
                                             format_number(control.beta.real, 17), " + ",
                                             format_number(control.beta.imag, 17), "i"));

  Tensor result = is_named_file(out) ? result_ : out;
  result.path = out.path;
  const std::vector<Tensor> sorted = in_planned_order(job_.job, einsum.operands);
  Report report = call.run("einsum", einsum.operands, {&result, 1}, [&](OpenTensors& tensors) {
    const RankPlan& plan = plan_.value();
    const std::vector<Storage> storages =
        tensors.open(sorted, {&result, 1}, plan.setup().machine,
                     {.copies_operand_stores = job_.durable || settings.strip_exponent,
                      .reads_results = update_of(control) == Update::added,
                      .packs_results = true});
    const SpreadOutcome outcome = run_spread(group, plan, storages, control, checkpoint);
    Report counted = spread_report(group, plan, sliced_, {outcome.figures, plan.usage().devices},
                                   outcome.is_gpu_aware);
    if (settings.strip_exponent) counted.exponent = outcome.exponent;
    return counted;
  });
  if (checkpoint != nullptr) checkpoint->remove();
  return report;
}

}  // namespace einfold
