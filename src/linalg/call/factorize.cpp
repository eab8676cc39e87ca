#include "linalg/call/factorize.h"

#include "base/errors.h"
#include "base/log.h"
#include "base/parallel.h"
#include "linalg/call/demand.h"
#include "linalg/call/drive.h"
#include "linalg/call/on_ranks.h"
#include "linalg/call/refusal.h"
#include "linalg/call/spared_operands.h"
#include "linalg/checkpoint/step_checkpoint.h"
#include "runtime/option_rules.h"
#include "runtime/plan_cache.h"

namespace einfold::linalg {
namespace {

// The dry run of a larger matrix samples from its first step on.
constexpr Index huge_elements = Index{1} << 32;

// Sampling finds out quickly whether a huge task fits. Only a real run needs every step.
DryRun run_dry(const Task& task, const Machine& machine, const RunControl& control, bool forecast,
               bool is_for_run) {
  const auto attempt = [&](bool samples) {
    Session session(machine, control, forecast);
    if (samples) session.allow_sampling(task.m * task.n > huge_elements);
    session.run_dry([&] { drive(session, task, {}); });
    return session.dry_run_result();
  };
  DryRun found = attempt(true);
  return is_for_run && found.is_sampled ? attempt(false) : found;
}

// Block sizes are estimated from the budgets, so a dry run that fails may pass with a smaller one.
// This lowers a budget of `machine` through all the round ones, and so a larger budget finds what a
// smaller one does. Throws a BudgetError if none fits.
DryRun run_dry_or_refuse(const Task& task, Machine& machine, const RunControl& control,
                         bool forecast, bool is_for_run) {
  const Machine given = machine;
  std::optional<Shortage> first;
  while (true) {
    try {
      DryRun found = run_dry(task, machine, control, forecast, is_for_run);
      found.was_short |= first.has_value();
      return found;
    } catch (const Shortage& shortage) {
      if (!first) first = shortage;
    }
    Index& budget = first->tier == Tier::device ? machine.device_budget : machine.host_budget;
    if (first->tier == Tier::scratch || budget <= KiB) break;
    budget = round_budget(budget - 1);
  }
  refuse(task, given, *first, [&](const Machine& tried) -> std::optional<Shortage> {
    try {
      run_dry(task, tried, control, true, false);
      return std::nullopt;
    } catch (const Shortage& again) {
      return again;
    }
  });
}

// The same, but lstsq and pinv fall back on single precision. Their refusal still names the budget
// for double, which is the one to trust.
DryRun run_dry_in_any_precision(Task& task, Machine& machine, const RunControl& control,
                                bool forecast, bool is_for_run) {
  const Machine given = machine;
  try {
    return run_dry_or_refuse(task, machine, control, forecast, is_for_run);
  } catch (const Shortage&) {
    const std::exception_ptr in_double = std::current_exception();
    if (!task.finds_rank() || real_type_of(task.dtype) != DType::float32) throw;
    task.stays_single = true;
    try {
      return run_dry_or_refuse(task, machine = given, control, forecast, is_for_run);
    } catch (const Shortage&) {
      std::rethrow_exception(in_double);
    }
  }
}

// A task that is known to fit, and can run on any addresses.
struct Factorization {
  Factorization(Task checked, const Call& call, bool forecast, bool is_for_run,
                StepCheckpoint* checkpoint = nullptr)
      : task(std::move(checked)),
        machine(machine_for(task, call.settings(), forecast)),
        budgets(Budgets::of(machine)) {
    if (checkpoint != nullptr) checkpoint->adopt(task, machine);
    plan(call, forecast, is_for_run);
    if (checkpoint != nullptr) checkpoint->check_fits(dry_run.usage);
  }

  void plan(const Call& call, bool forecast, bool is_for_run) {
    dry_run = run_dry_in_any_precision(task, machine, call.control(), forecast, is_for_run);
    heeded_limits = task.limits->revision();
    report = make_report(outline_of(task, dry_run.usage, budgets));
  }

  bool heeds_all_limits() const { return heeded_limits == task.limits->revision(); }

  Task task;
  Machine machine;  // with the budgets that the dry run is for, which may be below those given
  Budgets budgets;
  DryRun dry_run{};
  Index heeded_limits = 0;  // the revision of task.limits
  Report report;
};

// Plans are cached, since the checks, the query of free memory and the dry run together take longer
// than factoring a small matrix.
std::shared_ptr<const Factorization> find_or_plan(const Call& call, const Problem& problem,
                                                  const std::vector<Tensor>& operands,
                                                  const std::vector<Tensor>& results,
                                                  StepCheckpoint* checkpoint) {
  const Settings& settings = call.settings();
  const auto has_no_address = [](const Tensor& tensor) {
    return tensor.place == Place::file || is_striped(tensor);
  };
  const bool is_cached = checkpoint == nullptr && !operands.empty() &&
                         std::ranges::none_of(operands, has_no_address) &&
                         std::ranges::none_of(results, has_no_address);
  const auto [first, last] = problem.subset.value_or(std::pair<Index, Index>{});
  PlanKey key(settings.key);
  key.add(problem.operation, problem.upper, problem.full, problem.with_status,
          problem.subset.has_value(), first, last, problem.rcond.has_value(),
          problem.rcond.value_or(0), problem.transpose, problem.unit_diagonal,
          problem.function != nullptr, is_cached && operands[0].data == results[0].data,
          available_threads());
  key.add(operands);
  key.add(results);
  auto& cache = PlanCache<Factorization>::instance();
  std::shared_ptr<const Factorization> planned = is_cached ? cache.find(key) : nullptr;
  if (planned && planned->heeds_all_limits() && planned->dry_run.fits_the_caches() &&
      std::ranges::none_of(results, lacks_pages)) {
    check_addresses(planned->task, operands, results, settings);
    return planned;
  }
  Task task = make_task(problem, operands, results, settings);
  check_addresses(task, operands, results, settings);
  task.problem.function = nullptr;  // the plan outlives it, and serves any other
  planned = std::make_shared<const Factorization>(std::move(task), call, false, true, checkpoint);
  if (is_cached) cache.insert(key, planned);
  return planned;
}

// If the vendor refuses a routine at its launch, the task is planned anew and starts over.
Report run_planned(const Factorization& planned, const Call& call, const SpectralFunction& function,
                   std::span<const Storage> storages, std::optional<DeviceId> gpu, bool in_place,
                   StepCheckpoint* checkpoint) {
  std::optional<Task> with_function;
  if (function) with_function.emplace(planned.task).problem.function = function;
  const Task& task = with_function ? *with_function : planned.task;
  try {
    Session session(planned.machine, call.control());
    session.adopt(planned.dry_run);
    session.keep_in(checkpoint);
    Usage usage = session.run([&] { drive(session, task, storages); }, gpu.value_or(DeviceId{}));
    usage.estimated_seconds = planned.dry_run.usage.estimated_seconds;
    return usage == planned.dry_run.usage
               ? planned.report
               : make_report(outline_of(task, std::move(usage), planned.budgets));
  } catch (const Error& error) {
    if (planned.heeds_all_limits() || error.status() == EINFOLD_ERROR_INTERRUPTED) {
      throw;
    }
    if (in_place) {
      fail_setup(error.what(), "\n  The operand may be partly overwritten. Without --overwrite, ",
                 "einfold would start again in smaller blocks.");
    }
  }
  if (checkpoint != nullptr) {
    warn(
        "the GPU's library refused a size, so the work starts again in smaller blocks, and is not "
        "saved.\n  For --checkpoint to hold, give a smaller --device-memory.");
  }
  Factorization again = planned;
  again.plan(call, false, true);
  return run_planned(again, call, function, storages, gpu, in_place, nullptr);
}

void check_options_of(const Call& call) {
  if (!call.is_nested()) check_options(call.settings(), Engine::factorization);
}

}  // namespace

std::vector<Tensor> describe(Call call, const Problem& problem,
                             const std::vector<Tensor>& operands) {
  check_options_of(call);
  std::vector<Role> results;
  if (call.wants_ranks(operands, {})) {
    call.together([&](Group& group) {
      results = gather_task(group, problem, operands, {}, call.settings()).own.results;
    });
  } else {
    results = make_task(problem, operands, {}, call.settings()).results;
  }
  std::vector<Tensor> tensors;
  for (Role& role : results) tensors.push_back(std::move(role.tensor));
  return tensors;
}

Report estimate(Call call, const Problem& problem, const std::vector<Tensor>& operands,
                const std::vector<Tensor>& results) {
  check_options_of(call);
  if (call.wants_ranks(operands, results))
    return estimate_on_ranks(std::move(call), problem, operands, results);
  const bool forecast = std::ranges::any_of(operands, is_description);
  return Factorization(make_task(problem, operands, results, call.settings()), call, forecast,
                       false)
      .report;
}

Report factorize(Call call, const Problem& problem, const std::vector<Tensor>& operands,
                 const std::vector<Tensor>& results) {
  const auto check = [&] {
    check_options_of(call);
    call.check_is_no_forecast();
    if (call.control().scales())
      fail_value("alpha and beta are for contractions, not for factorizations.");
    if (results.empty()) fail_value("a factorization needs tensors for its results.");
    if (problem.operation == Operation::eigh_apply && !problem.function)
      fail_value("eigh_apply needs a function.");
  };
  if (call.wants_ranks(operands, results)) {
    call.together([&](Group& /*group*/) { check(); });
    return factorize_on_ranks(std::move(call), problem, operands, results);
  }
  check();
  std::unique_ptr<StepCheckpoint> checkpoint = checkpoint_for(call.settings(), nullptr);
  const std::shared_ptr<const Factorization> planned =
      find_or_plan(call, problem, operands, results, checkpoint.get());
  if (const SparedOperands spared = spare_operands(operands, results, call.settings());
      !spared.operands.empty()) {
    checkpoint.reset();
    return factorize(std::move(call), problem, spared.operands, results);
  }
  const Task& task = planned->task;
  if (is_logged(EINFOLD_LOG_INFO)) log_info("planned ", trim(planned->report.text()));

  const auto work = [&](OpenTensors& tensors) {
    const bool to_file = std::ranges::any_of(results, is_named_file);
    const std::vector<Tensor> files = to_file ? completed(task, results) : std::vector<Tensor>{};
    const std::vector<Storage> storages =
        tensors.open(operands, to_file ? files : results, planned->machine, {});
    const auto is_foreign = [&](const Storage& storage) {
      return storage.where().is_gpu() && !planned->machine.addresses(storage.where());
    };
    if (std::ranges::any_of(storages, is_foreign)) await_stream(storages, call.control().stream);
    if (checkpoint) checkpoint->open(task, storages, call.control());
    const bool in_place = operands[0].data != nullptr && operands[0].data == results[0].data;
    return run_planned(*planned, call, problem.function, storages, first_gpu(operands, results),
                       in_place, checkpoint.get());
  };
  const auto whole_call = [&] { return call.run(task.name(), operands, results, work); };
  return checkpoint ? checkpoint->remove_after(whole_call) : whole_call();
}

void forget_plans() { PlanCache<Factorization>::instance().clear(); }

}  // namespace einfold::linalg
