// The public functions for factorizations: a call is checked, rehearsed and then run.
#include <algorithm>

#include "base/errors.h"
#include "base/log.h"
#include "einfold/linalg.hpp"
#include "linalg/call/demand.h"
#include "linalg/call/drive.h"
#include "linalg/call/memo.h"
#include "linalg/call/on_ranks.h"
#include "linalg/call/refusal.h"
#include "linalg/call/report.h"
#include "runtime/call_trace.h"
#include "runtime/open_tensors.h"
#include "runtime/side_files.h"

namespace einfold::linalg {
namespace {

// Block sizes follow from a budget by estimates, so a smaller one can fit where it does not. This
// many round ones reach down to an eighth.
constexpr int most_narrowings = 24;

DryRun run_dry(const Task& task, const Machine& machine, bool forecast) {
  Session session(machine, {}, forecast);
  session.run_dry([&] { drive(session, task, {}); });
  return session.dry_run_result();
}

// Narrows the machine's budgets to those that the rehearsal is for.
DryRun rehearse_or_refuse(const Task& task, Machine& machine, bool forecast) {
  const Machine given = machine;
  std::optional<Shortage> first;
  for (int narrowings = 0; narrowings <= most_narrowings; ++narrowings) {
    try {
      DryRun dry_run_result = run_dry(task, machine, forecast);
      dry_run_result.was_short |= narrowings > 0;
      return dry_run_result;
    } catch (const Shortage& shortage) {
      if (!first) first = shortage;
    }
    if (first->where.place == Place::file) break;
    Index& budget = first->where.place >= Place::cuda ? machine.device_budget : machine.host_budget;
    budget = round_budget(std::max<Index>(budget - 1, 0));
  }
  refuse(task, given, first.value(), [&](const Machine& tried) -> std::optional<Shortage> {
    try {
      run_dry(task, tried, true);
      return std::nullopt;
    } catch (const Shortage& again) {
      return again;
    }
  });
}

std::unique_ptr<Prepared> prepare(const Problem& problem, const std::vector<Tensor>& operands,
                                  const std::vector<Tensor>& results, const Options& options) {
  Settings settings = resolve_settings(options);
  if (results.empty()) fail_value("a factorization needs tensors for its results.");
  Task task = make_task(problem, operands, results, settings);
  check_addresses(task, settings);
  const Machine machine = machine_for(task, settings, false);
  Machine narrowed = machine;
  DryRun dry_run_result = rehearse_or_refuse(task, narrowed, false);
  return std::make_unique<Prepared>(Prepared{std::move(settings), std::move(task), machine,
                                             std::move(narrowed), std::move(dry_run_result)});
}

}  // namespace

std::vector<Tensor> describe_results(const Problem& problem, const std::vector<Tensor>& operands,
                                     const Options& options) {
  if (on_ranks::is_wanted(operands, {}, options)) {
    return on_ranks::describe_results(problem, operands, options);
  }
  std::vector<Tensor> tensors;
  for (Role& role : make_task(problem, operands, {}, resolve_settings(options)).results) {
    tensors.push_back(std::move(role.tensor));
  }
  return tensors;
}

Report dry_run(const Problem& problem, const std::vector<Tensor>& operands,
               const std::vector<Tensor>& results, const Options& options) {
  if (on_ranks::is_wanted(operands, results, options)) {
    return on_ranks::dry_run(problem, operands, results, options);
  }
  const Settings settings = resolve_settings(options);
  const Task task = make_task(problem, operands, results, settings);
  const bool forecast = std::ranges::any_of(operands, is_description);
  const Machine machine = machine_for(task, settings, forecast);
  Machine narrowed = machine;
  return report_of(task, machine, rehearse_or_refuse(task, narrowed, forecast).usage);
}

Report run(const Problem& problem, const std::vector<Tensor>& operands,
           const std::vector<Tensor>& results, const Options& options, const RunControl& control) {
  if (on_ranks::is_wanted(operands, results, options)) {
    return on_ranks::run(problem, operands, results, options, control);
  }
  const auto start = std::chrono::steady_clock::now();
  if (control.scales()) fail_value("alpha and beta are for contractions, not for factorizations.");
  const Memo memo(problem, operands, results, options);
  std::unique_ptr<Prepared> call = memo.take();
  if (call && std::ranges::none_of(results, lacks_pages)) {
    check_addresses(call->task, call->settings);
  } else {
    call = prepare(problem, operands, results, options);
  }
  const Settings& settings = call->settings;
  const Task& task = call->task;
  check_side_files(settings, operands, results);
  probe_report_file(settings);

  CallTrace trace(settings.trace_path, task.name());
  std::deque<BoundFiles> files;  // they outlive the session's work
  Session session(call->narrowed, control);
  session.adopt(call->dry_run_result);
  if (is_logged(EINFOLD_LOG_INFO)) {
    log_info("planned ", trim(report_of(task, call->machine, call->dry_run_result.usage).text()));
  }
  const Decoding decoding{settings.scratch, session.machine().host_budget, control.should_stop};
  std::vector<Storage> storages;
  for (const Role& result : task.results) {
    const std::vector<Storage>& bound =
        files
            .emplace_back(files.empty() ? operands : std::vector<Tensor>{}, result.tensor,
                          result.tensor, false, decoding)
            .storages();
    storages.insert(storages.end(), bound.begin(), bound.end());
  }
  Usage usage =
      session.run([&] { drive(session, task, storages); }, first_gpu(task).value_or(DeviceId{}));
  for (BoundFiles& each : files) each.prepare();
  trace.finish();

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  Report report = timed_report(*call, std::move(usage), elapsed.count());
  if (!settings.report_path.empty()) write_text_file(settings.report_path, report.json() + "\n");
  memo.keep(std::move(call));
  for (BoundFiles& each : files) each.commit();  // last, so that a failure leaves all older ones
  return report;
}

}  // namespace einfold::linalg
