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
#include "ranks/join.h"
#include "runtime/call_trace.h"
#include "runtime/open_tensors.h"
#include "runtime/queues.h"
#include "runtime/shared_file.h"
#include "runtime/side_files.h"

namespace einfold {
namespace {

Tensor layout_of(Tensor tensor) {
  tensor.data = nullptr;
  tensor.path.clear();
  tensor.strides = strides_of(tensor);
  return tensor;
}

bool is_laid_out_as(const Tensor& given, const Tensor& planned) {
  const auto fields = [](const Tensor& tensor) {
    return std::tuple(tensor.dtype, location_of(tensor), tensor.shape, strides_of(tensor),
                      tensor.whole_shape, tensor.origin, tensor.conjugated);
  };
  return fields(given) == fields(planned);
}

RankSetup setup_for(Group& group, const Call& call, const Settings& settings,
                    const Tensor& result) {
  Demand demand{.forecast = settings.forecast_ranks > 0, .kept_bytes = kept_bytes};
  if (call.out == nullptr) demand.unallocated_result = byte_span(result).high;
  if (result.place >= Place::cuda) demand.operand_gpu = location_of(result);
  for (const Tensor& operand : call.operands) {
    if (!demand.operand_gpu && operand.place >= Place::cuda)
      demand.operand_gpu = location_of(operand);
  }
  RankSetup setup{demand.forecast ? 0 : group.rank(),
                  demand.forecast ? settings : with_node_share(settings, group, demand),
                  demand,
                  {}};
  setup.settings.checkpoint.clear();
  const bool has_descriptions = std::ranges::any_of(call.operands, is_description);
  setup.demand.forecast = group.largest(demand.forecast || has_descriptions ? 1 : 0) == 1;
  setup.machine = discover_machine(setup.settings, setup.demand);
  return setup;
}

// What all ranks plan for.
Machine common_machine(Group& group, const RankSetup& setup) {
  struct Figures {
    Rates rates;
    Place place;
    int devices;
    Index host_budget;
    Index scratch_budget;
  };
  const Machine& own = setup.machine;
  const int sharers = setup.settings.node_share ? setup.settings.node_share->host_sharers : 1;
  const std::vector<Figures> all =
      group.gather(Figures{own.rates, own.devices.front().place, own.device_count(),
                           own.host_budget, own.scratch_budget / sharers});
  Machine machine{.devices = std::vector<DeviceId>(all.front().devices, {all.front().place}),
                  .rates = all.front().rates};
  for (const Figures& figures : all) {
    machine.host_budget = std::min(machine.host_budget, figures.host_budget);
    machine.scratch_budget = std::min(machine.scratch_budget, figures.scratch_budget);
  }
  return machine;
}

}  // namespace

class SpreadPlan::Planned {
 public:
  Planned(Group& group, const Call& call, const Settings& settings, const Planned* earlier)
      : request(gather_request(group, call, settings)), job(request.job) {
    const TraceSpan span("plan", "plan over ranks");
    for (const Tensor& operand : call.operands) layouts.push_back(layout_of(operand));
    RankSetup setup = setup_for(group, call, settings, request.result);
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
        spread = plan_spread(job, tree_for(group, call, setup, earlier));
      }
      plan.emplace(job, spread, std::move(setup));
    });
    sliced = spread_sliced_labels(group, job, spread, *plan);
    report = spread_report(group, job, spread, *plan, sliced, {plan->figures()});
    signature = "a contraction with the digest " +
                digest_of_text(format_rank_state(initial_rank_state(job, spread)));
    group.require_same("their plans", signature);
    if (group.rank() == 0 && is_logged(EINFOLD_LOG_INFO)) log_info("planned ", trim(report.text()));
  }
  Planned(const Planned&) = delete;
  Planned& operator=(const Planned&) = delete;
  ~Planned() {
    try {
      release_large_arenas();
    } catch (const Error&) {
      return;  // The device has failed, which its next use will report.
    }
  }

  bool matches(const Call& call) const {
    const Tensor& out = *call.out;
    const bool to_file = out.place == Place::file && request.result.place == Place::file;
    return !is_forecast && !job.durable && call.update == job.job.output.update &&
           std::ranges::equal(call.operands, layouts, is_laid_out_as) &&
           (to_file || is_laid_out_as(out, request.result)) &&
           (job.output_waits || find_overlaps(call.operands, out, false).empty());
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
  Tree tree_for(Group& group, const Call& call, const RankSetup& setup, const Planned* earlier) {
    PlanRequest brief{setup.settings, setup.demand, std::nullopt,
                      group.or_alarmed(call.should_stop)};
    if (earlier != nullptr) {
      job.job.keeps_slices = earlier->job.job.keeps_slices;
      return earlier->spread.tree;
    }
    if (call.earlier != nullptr) {
      job.job.keeps_slices = call.earlier->job.keeps_slices;
      return call.earlier->tree;
    }
    if (!call.subscripts.path.empty()) {
      brief.tree = tree_from_path(count_of(call.operands), call.subscripts.path);
    }
    return find_shared_tree(group, job, setup.machine, std::move(brief));
  }
};

bool SpreadPlan::is_wanted(const std::vector<Tensor>& operands, const Tensor* out,
                           const Options& options) {
  if (std::ranges::any_of(operands, &Tensor::is_block) || (out != nullptr && out->is_block())) {
    return true;
  }
  if (!may_set(options, {"comm", "ranks", "checkpoint"})) return false;
  const Settings settings = resolve_settings(options);
  return settings.forecast_ranks > 0 || (settings.comm && join_group(settings.comm)->size() > 1) ||
         (!settings.checkpoint.empty() && StateFile{settings.checkpoint, true}.exists());
}

Tensor SpreadPlan::describe(const Call& call) {
  const Settings settings = resolve_settings(call.options);
  const std::shared_ptr<Group> group = join_group(settings.comm);
  Tensor result;
  group->together([&] { result = gather_request(*group, call, settings).result; });
  return result;
}

SpreadPlan::SpreadPlan(const Call& call)
    : subscripts_(call.subscripts),
      options_(call.options),
      settings_(resolve_settings(call.options)),
      group_(join_group(settings_.comm)) {
  group_->together(
      [&] { planned_ = std::make_shared<const Planned>(*group_, call, settings_, nullptr); });
}

const Tensor& SpreadPlan::result() const { return planned_->request.result; }
const Report& SpreadPlan::report() const { return planned_->report; }
const std::vector<Tensor>& SpreadPlan::layouts() const { return planned_->layouts; }

std::string SpreadPlan::json() const {
  const Job& job = planned_->job.job;
  return format_saved_plan(job.expression, job.output.dtype, planned_->spread.tree.pairs,
                           planned_->sliced);
}

Report SpreadPlan::cell_report() const {
  const Schedule* outline = planned_->plan.value().costliest_plan();
  if (outline == nullptr) fail_value("this rank has no part in the plan. Ask rank 0 for the page.");
  return planned_report(std::make_shared<const Schedule>(*outline));
}

// One process keeps its progress in another form, which only one process can finish.
bool SpreadPlan::resume_alone(const Call& call, const RunControl& control, Report& report) const {
  Group& group = *group_;
  const std::string& folder = settings_.checkpoint;
  if (group.largest(group.rank() == 0 && StateFile{folder}.exists() ? 1 : 0) == 0) return false;
  const Tensor& out = *call.out;
  if (out.is_block() || std::ranges::any_of(call.operands, &Tensor::is_block)) {
    StateFile{folder}.refuse("was begun by one process, on whole tensors and not on blocks");
  }
  RankFigures figures;
  if (group.rank() == 0) {
    warn(concat("the checkpoint in ", folder,
                " was begun without ranks, so rank 0 finishes it alone."));
    const Compiled compiled(call);
    const Report own = compiled.run(call.operands, out, control);
    figures = figures_of(own, compiled.outline().program, {});
  }
  if (out.place != Place::file) {
    const BoundFiles bound({}, out, out, false);
    const TensorView whole{Box::whole(out.shape), bound.storages().back(), out.dtype,
                           strides_of(out)};
    const RankPlan& plan = planned_->plan.value();
    Redistributor redistributor(group, settings_, plan.message_bytes(), plan.gpu(), 1);
    const std::span<const TensorView> one(&whole, 1);
    const size_t held = group.rank() == 0 ? 1 : 0;
    redistributor.redistribute(one.first(held), one.subspan(held), count_of(out.shape), out.dtype);
  }
  report = spread_report(group, planned_->job, planned_->spread, planned_->plan.value(),
                         planned_->sliced, {figures});
  write_report(group, report, settings_.report_path);
  return true;
}

Report SpreadPlan::run(const std::vector<Tensor>& operands, const Tensor& out,
                       const RunControl& control) const {
  if (const auto fitted = fit_text_operands(subscripts_, operands))
    return run(*fitted, out, control);
  Group& group = *group_;
  Report report;
  group.together([&] {
    const auto start = std::chrono::steady_clock::now();
    if (settings_.forecast_ranks > 0) {
      fail_value("--ranks only plans. To run, start that many with mpirun or srun, and use comm.");
    }
    group.require_same("their plans", planned_->signature);
    if (operands.size() != layouts().size()) {
      fail_value("the plan is for ", counted(count_of(layouts()), "operand"), ", not ",
                 operands.size(), ".");
    }
    for (int i = 0; i < count_of(operands); ++i) {
      const Shape shape = whole_of(layouts()[i]).shape;
      if (whole_of(operands[i]).shape != shape) {
        fail_value("operand ", i, " has shape ", format_shape(whole_of(operands[i]).shape),
                   ", but the plan is for ", format_shape(shape), ". Make another plan.");
      }
      check_data(operands[i], concat("operand ", i));
    }
    check_data(out, "the output");
    check_side_files(settings_, operands, {&out, 1});
    const Call call{subscripts_, operands,          &out, options_, control.should_stop,
                    nullptr,     update_of(control)};
    std::optional<RankCheckpoint> checkpoint;
    if (planned_->job.durable) {
      if (resume_alone(call, control, report)) return;
      checkpoint.emplace(group, settings_.checkpoint);
    }
    const std::shared_ptr<const Planned> planned =
        group.least(planned_->matches(call) ? 1 : 0) == 1
            ? planned_
            : std::make_shared<const Planned>(group, call, settings_, planned_.get());
    check_factors(control, planned->job.job.work_type);
    group.require_same("their factors", concat("alpha ", format_number(control.alpha.real, 17),
                                               " + ", format_number(control.alpha.imag, 17),
                                               "i and beta ", format_number(control.beta.real, 17),
                                               " + ", format_number(control.beta.imag, 17), "i"));
    if (group.rank() == 0) probe_report_file(settings_);

    CallTrace trace(settings_.trace_path, "einsum", &group);
    const Tensor& result = planned->request.result;
    const RankPlan& plan = planned->plan.value();
    const Decoding decoding{settings_.scratch, plan.setup().machine.host_budget,
                            group.or_alarmed(control.should_stop)};
    const BoundFiles files(operands, out.place == Place::file ? Tensor{} : out, result, false,
                           decoding);
    std::vector<Storage> storages = files.storages();
    std::optional<SharedFile> file;
    if (out.place == Place::file) {
      storages.back() = file.emplace(group, out.path, result.dtype, result.shape).part().storage;
    }
    const SpreadOutcome outcome =
        run_spread(group, {planned->job, planned->spread, plan, storages, control,
                           checkpoint ? &*checkpoint : nullptr, planned->resumed});
    trace.finish();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    SpreadFigures figures{outcome.figures, elapsed.count(), outcome.is_gpu_aware};
    if (settings_.strip_exponent) figures.exponent = outcome.exponent;
    report = spread_report(group, planned->job, planned->spread, plan, planned->sliced,
                           std::move(figures));
    if (settings_.strip_exponent) report.exponent = outcome.exponent;
    write_report(group, report, settings_.report_path);
    if (file) file->commit();  // last, so that any failure leaves the older output
    if (checkpoint) checkpoint->remove();
  });
  return report;
}

}  // namespace einfold
