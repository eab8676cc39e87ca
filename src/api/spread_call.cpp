#include "api/spread_call.h"

#include <filesystem>

#include "api/bound_files.h"
#include "api/side_files.h"
#include "api/spread_survey.h"
#include "base/errors.h"
#include "base/log.h"
#include "expr/network.h"
#include "machine/seat.h"
#include "ranks/join.h"
#include "run/call_trace.h"
#include "run/checkpoint.h"
#include "run/digest.h"
#include "run/workbench.h"
#include "spread/shared_file.h"
#include "spread/shared_tree.h"
#include "spread/spread_report.h"
#include "spread/spread_run.h"

namespace einfold {
namespace {

bool file_exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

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

Site site_for(Group& group, const Call& call, const Settings& settings, const Tensor& result) {
  Demand demand{.forecast = settings.forecast_ranks > 0, .kept_bytes = kept_bytes};
  if (call.out == nullptr) demand.unallocated_result = byte_span(result).high;
  if (result.place >= Place::cuda) demand.operand_gpu = location_of(result);
  for (const Tensor& operand : call.operands) {
    if (!demand.operand_gpu && operand.place >= Place::cuda)
      demand.operand_gpu = location_of(operand);
  }
  Site site{demand.forecast ? 0 : group.rank(),
            demand.forecast ? settings : seated(settings, group, demand),
            demand,
            {}};
  site.settings.checkpoint.clear();
  const bool has_descriptions = std::ranges::any_of(call.operands, is_description);
  site.demand.forecast = group.largest(demand.forecast || has_descriptions ? 1 : 0) == 1;
  site.machine = discover_machine(site.settings, site.demand);
  return site;
}

// What all ranks plan for.
Machine common_machine(Group& group, const Site& site) {
  struct Figures {
    Rates rates;
    Place place;
    int devices;
    Index host_budget;
    Index scratch_budget;
  };
  const Machine& own = site.machine;
  const int sharers = site.settings.seat ? site.settings.seat->host_sharers : 1;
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

class SpreadCall::Planned {
 public:
  Planned(Group& group, const Call& call, const Settings& settings, const Planned* earlier)
      : survey(survey_call(group, call, settings)), job(survey.job) {
    const TraceSpan span("plan", "plan over ranks");
    for (const Tensor& operand : call.operands) layouts.push_back(layout_of(operand));
    Site site = site_for(group, call, settings, survey.result);
    is_forecast = site.demand.forecast;
    job.ranks = settings.forecast_ranks > 0 ? settings.forecast_ranks : group.size();
    job.machine = common_machine(group, site);
    if (job.durable && !is_forecast) resumed = read_rank_state(group, settings.checkpoint, job.job);

    const Settings shares = site.settings;
    explain_shares(shares, [&] {
      if (resumed) {
        job.job.keeps_slices = resumed->keeps_slices;
        spread = resume_spread(job, resumed->tree, resumed->cuts, resumed->grids);
      } else {
        spread = plan_spread(job, tree_for(group, call, site, earlier));
      }
      plan.emplace(job, spread, std::move(site));
    });
    sliced = spread_sliced_labels(group, job, spread, *plan);
    report = spread_report(group, job, spread, *plan, sliced, {plan->figures()});
    signature = signature_of(spread);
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
    const bool to_file = out.place == Place::file && survey.result.place == Place::file;
    return !is_forecast && !job.durable && call.update == job.job.output.update &&
           std::ranges::equal(call.operands, layouts, is_laid_out_as) &&
           (to_file || is_laid_out_as(out, survey.result)) &&
           (job.output_waits || find_overlaps(call.operands, out, false).empty());
  }

  Survey survey;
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
  Tree tree_for(Group& group, const Call& call, const Site& site, const Planned* earlier) {
    Brief brief{site.settings, site.demand, std::nullopt, group.or_alarmed(call.should_stop)};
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
    return find_shared_tree(group, job, site.machine, std::move(brief));
  }

  std::string signature_of(const Spread& planned) const {
    RankState state{digest_of_job(job.job), "", planned.tree, job.job.keeps_slices, planned.cuts};
    for (const Pass& pass : planned.passes) state.grids.push_back(pass.grid);
    return "a contraction with the digest " + digest_of_text(format_rank_state(state));
  }
};

bool SpreadCall::is_wanted(const std::vector<Tensor>& operands, const Tensor* out,
                           const Options& options) {
  if (std::ranges::any_of(operands, &Tensor::is_block) || (out != nullptr && out->is_block())) {
    return true;
  }
  if (!may_set(options, {"comm", "ranks", "checkpoint"})) return false;
  const Settings settings = resolve_settings(options);
  return settings.forecast_ranks > 0 || (settings.comm && join_group(settings.comm)->size() > 1) ||
         (!settings.checkpoint.empty() && file_exists(rank_state_path(settings.checkpoint)));
}

Tensor SpreadCall::describe(const Call& call) {
  const Settings settings = resolve_settings(call.options);
  const std::shared_ptr<Group> group = join_group(settings.comm);
  Tensor result;
  group->together([&] { result = survey_call(*group, call, settings).result; });
  return result;
}

SpreadCall::SpreadCall(const Call& call)
    : subscripts_(call.subscripts),
      options_(call.options),
      settings_(resolve_settings(call.options)),
      group_(join_group(settings_.comm)) {
  group_->together(
      [&] { planned_ = std::make_shared<const Planned>(*group_, call, settings_, nullptr); });
}

const Tensor& SpreadCall::result() const { return planned_->survey.result; }
const Report& SpreadCall::report() const { return planned_->report; }
const std::vector<Tensor>& SpreadCall::layouts() const { return planned_->layouts; }

std::string SpreadCall::json() const {
  const Job& job = planned_->job.job;
  return format_saved_plan(job.expression, job.output.dtype, planned_->spread.tree.pairs,
                           planned_->sliced);
}

Report SpreadCall::cell_report() const {
  const Report::Outline* outline = planned_->plan.value().costliest_plan();
  if (outline == nullptr) fail_value("this rank has no part in the plan. Ask rank 0 for the page.");
  return planned_report(std::make_shared<const Report::Outline>(*outline));
}

// One process keeps its progress in another form, which only one process can finish.
bool SpreadCall::resume_alone(const Call& call, const RunControl& control, Report& report) const {
  Group& group = *group_;
  const std::string& folder = settings_.checkpoint;
  if (group.largest(group.rank() == 0 && file_exists(checkpoint_path(folder)) ? 1 : 0) == 0)
    return false;
  const Tensor& out = *call.out;
  if (out.is_block() || std::ranges::any_of(call.operands, &Tensor::is_block)) {
    refuse_checkpoint(folder, "was begun by one process, on whole tensors and not on blocks");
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
    const TensorPart whole{Box::whole(out.shape), bound.storages().back(), out.dtype,
                           strides_of(out)};
    const RankPlan& plan = planned_->plan.value();
    Mover mover(group, settings_, plan.wire_bytes(), plan.gpu(), 1);
    const std::span<const TensorPart> one(&whole, 1);
    const size_t held = group.rank() == 0 ? 1 : 0;
    mover.redistribute(one.first(held), one.subspan(held), count_of(out.shape), out.dtype);
  }
  report = spread_report(group, planned_->job, planned_->spread, planned_->plan.value(),
                         planned_->sliced, {figures});
  write_report(group, report, settings_.report_path);
  return true;
}

Report SpreadCall::run(const std::vector<Tensor>& operands, const Tensor& out,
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
    const Tensor& result = planned->survey.result;
    const RankPlan& plan = planned->plan.value();
    const Decoding decoding{settings_.scratch, plan.site().machine.host_budget,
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
    SpreadFigures figures{
        outcome.figures, elapsed.count(), {{"gpu_aware_mpi", outcome.is_gpu_aware}}};
    if (settings_.strip_exponent) figures.more.emplace_back("exponent", outcome.exponent);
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
