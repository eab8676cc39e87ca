// The public functions for factorizations: choose the machine, rehearse, run and report.
#include "einfold/linalg.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "api/bound_files.h"
#include "api/linalg_driver.h"
#include "api/linalg_memo.h"
#include "api/linalg_ranks.h"
#include "api/linalg_steps.h"
#include "base/errors.h"
#include "base/json.h"
#include "base/log.h"
#include "base/parallel.h"
#include "machine/discover.h"
#include "run/call_trace.h"

namespace einfold::linalg {
namespace {

// A CPU factors a matrix with this many multiplications sooner than the link and a GPU would.
constexpr double small_multiplications = 1e8;

// The same for a whole batch, for each thread. It takes about the second that starting a GPU does.
constexpr double small_batch_multiplications = 4e9;

// What the iterations of eigh and the SVD cost beside a product.
constexpr double iteration_factor = 30;

// Of operands and results, for a job that needs far less than the gigabyte that was free a moment
// ago.
constexpr double negligible_bytes = 16 * MiB;

// A large array that was never written has no pages yet, so free memory does not allow for it.
bool lacks_pages(const Tensor& tensor) {
  const Reach span = byte_span(tensor);
  if (tensor.place != Place::host || span.high - span.low < 64 * MiB) return false;
  if (tensor.data == nullptr) return true;
  const auto middle = reinterpret_cast<Index>(tensor.data) + ((span.low + span.high) / 2);
  unsigned char resident = 1;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  mincore(reinterpret_cast<void*>(round_down(middle, sysconf(_SC_PAGESIZE))), 1, &resident);
  return (resident & 1U) == 0;
}

std::optional<DeviceId> first_gpu(const Task& task) {
  for (const auto* roles : {&task.operands, &task.results}) {
    for (const Role& role : *roles) {
      if (role.tensor.place >= Place::cuda) return location_of(role.tensor);
    }
  }
  return std::nullopt;
}

// Asking the system what is free takes longer than a small factorization, which does not depend on
// it.
const Machine& recent_machine(const Settings& settings, const Demand& demand) {
  using Clock = std::chrono::steady_clock;
  const std::tuple key(settings.devices.place, settings.devices.ordinals, settings.threads,
                       settings.scratch, settings.warn_on_pin_failure, demand.operand_gpu,
                       demand.small);
  thread_local std::remove_const_t<decltype(key)> asked;
  thread_local Clock::time_point expiry;
  thread_local Machine machine;
  if (key != asked || Clock::now() >= expiry) {
    machine = discover_machine(settings, demand);
    asked = key;
    const bool is_ample = std::min(machine.device_budget, machine.host_budget) >= GiB;
    expiry = is_ample ? Clock::now() + std::chrono::milliseconds(100) : Clock::time_point{};
  }
  return machine;
}

bool suits_cpu(const Task& task, const Settings& settings) {
  using enum Operation;
  const Index p = task.operands.size() == 2 ? task.results[0].tensor.shape.back() : 0;
  const auto order = static_cast<double>(std::min(task.m, task.n));
  const double multiplications = order * order * static_cast<double>(std::max(task.m, task.n) + p);
  const Operation operation = task.problem.operation;
  const bool iterates = operation <= svdvals || operation == lstsq || operation == pinv;
  if (!iterates || task.members() == 1) return multiplications < small_multiplications;
  const double threads = settings.threads > 0 ? settings.threads : available_threads();
  const double each =
      iteration_factor * multiplications * (kind_of(task.dtype) == Kind::complex ? 4 : 1);
  return multiplications < small_multiplications &&
         each * static_cast<double>(task.members()) < small_batch_multiplications * threads;
}

Machine machine_for(const Task& task, const Settings& settings, bool forecast) {
  const Demand demand = demand_of(task, settings, forecast);
  double bytes = 0;
  for (const auto* roles : {&task.operands, &task.results}) {
    for (const Role& role : *roles) {
      bytes +=
          static_cast<double>(checked_volume(role.tensor.shape, size_of(task.dtype), role.name));
    }
  }
  if (forecast || settings.has_budget() || bytes > negligible_bytes) {
    return discover_machine(settings, demand);
  }
  return recent_machine(settings, demand);
}

Usage rehearse(Session& session, const Task& task) {
  return session.rehearse([&] { drive(session, task, {}); });
}

Usage rehearse_or_refuse(Session& session, const Task& task) {
  try {
    return rehearse(session, task);
  } catch (const Shortage& shortage) {
    refuse(task, session.machine(), shortage,
           [&](const Machine& machine) -> std::optional<Shortage> {
             try {
               Session other(machine, {}, true);
               rehearse(other, task);
               return std::nullopt;
             } catch (const Shortage& again) {
               return again;
             }
           });
  }
}

Report report_of(const Task& task, const Machine& machine, const Usage& usage) {
  Report report;
  report.flops = std::round(usage.flops);
  report.peak_device_bytes = static_cast<double>(usage.device_bytes);
  report.peak_host_bytes = static_cast<double>(usage.host_bytes);
  report.bytes_to_device = usage.bytes_to_device;
  report.bytes_from_device = usage.bytes_from_device;
  Json::Object members{{"operation", std::string(task.name())},
                       {"methods", Json::array_of(usage.methods)},
                       {"ssa_path", Json::Array{}},
                       {"sliced", Json::Array{}},
                       {"flops", report.flops},
                       {"peak_device_bytes", usage.device_bytes},
                       {"peak_host_bytes", usage.host_bytes},
                       {"scratch_bytes", usage.scratch_bytes},
                       {"bytes_to_device", usage.bytes_to_device},
                       {"bytes_from_device", usage.bytes_from_device},
                       {"devices", Json::array_of(usage.devices)},
                       {"ranks", 1}};
  const auto add_budget = [&](const char* key, Index bytes) {
    if (bytes < size_limit) members.emplace_back(key, bytes);
  };
  if (!machine.is_cpu()) add_budget("device_budget_bytes", machine.device_budget);
  add_budget("host_budget_bytes", machine.host_budget);
  std::string text = concat(title_of(task), ", on ", join(usage.devices, ", "), "\n\n");
  const auto row = [&](std::string title, const std::string& value) {
    title.resize(16, ' ');
    text += concat(title, value, "\n");
  };
  row("methods", join(usage.methods, "; "));
  if (!machine.is_cpu()) {
    row("device memory",
        concat(format_bytes(usage.device_bytes), " of ", format_bytes(machine.device_budget)));
    row("traffic", concat(format_bytes(usage.bytes_to_device), " in, ",
                          format_bytes(usage.bytes_from_device), " out"));
  }
  row("host memory",
      concat(format_bytes(usage.host_bytes), " of ", format_bytes(machine.host_budget)));
  row("scratch", usage.scratch_bytes == 0 ? "none" : format_bytes(usage.scratch_bytes));
  row("flops", format_number(usage.flops));
  report.summary =
      std::make_shared<const Report::Summary>(Report::Summary{Json(members).dump(), text});
  return report;
}

// All but the time is usually as in the last run.
Report timed_report(Prepared& call, Usage usage, double seconds) {
  if (!call.report.summary || usage != call.usage) {
    call.report = report_of(call.task, call.machine, usage);
    call.usage = std::move(usage);
  }
  Report report = call.report;
  Report::Summary summary = *report.summary;
  summary.json.insert(summary.json.size() - 1, ", \"seconds\": " + Json(seconds).dump());
  summary.text += "measured time   " + format_seconds(seconds) + "\n";
  report.summary = std::make_shared<const Report::Summary>(std::move(summary));
  report.seconds = seconds;
  return report;
}

std::unique_ptr<Prepared> prepare(const Problem& problem, const std::vector<Tensor>& operands,
                                  const std::vector<Tensor>& results, const Options& options) {
  Settings settings = resolve_settings(options);
  if (results.empty()) fail_value("a factorization needs tensors for its results.");
  Task task = make_task(problem, operands, results, settings);
  check_addresses(task, settings);
  Session session(machine_for(task, settings, false));
  rehearse_or_refuse(session, task);
  return std::make_unique<Prepared>(
      Prepared{std::move(settings), std::move(task), session.machine(), session.rehearsal()});
}

}  // namespace

Demand demand_of(const Task& task, const Settings& settings, bool forecast) {
  Demand demand{.operand_gpu = first_gpu(task),
                .small = suits_cpu(task, settings),
                .forecast = forecast,
                .kept_bytes = kept_bytes};
  for (const Role& result : task.results) {
    if (lacks_pages(result.tensor)) demand.unallocated_result += byte_span(result.tensor).high;
  }
  return demand;
}

std::string title_of(const Task& task) {
  return concat(task.name(), " of ", name_of(task.dtype), " of shape ",
                format_shape(task.operands[0].tensor.shape));
}

void refuse(const Task& task, Machine machine, const Shortage& shortage, const Trial& try_on) {
  const auto is_on_gpu = [](const Shortage& each) { return each.where.place >= Place::cuda; };
  const bool on_gpu = is_on_gpu(shortage);
  Index& budget = on_gpu ? machine.device_budget : machine.host_budget;
  const Index given = budget;
  std::vector<NamedBuffer> buffers;  // of the nearest miss
  const auto suffices = [&](Index bytes) {
    budget = bytes;
    const std::optional<Shortage> other = try_on(machine);
    if (!other || is_on_gpu(*other) != on_gpu) return true;
    buffers = other->buffers;
    return false;
  };
  suffices(given);
  Index low = given;
  Index high = std::max(2 * given, KiB);
  while (high < size_limit && !suffices(high)) low = std::exchange(high, 2 * high);
  while (high - low > high / 32) {
    const Index middle = low + ((high - low) / 2);
    (suffices(middle) ? high : low) = middle;
  }
  const std::string_view option = on_gpu ? "--device-memory" : "--host-memory";
  const std::string typed = high > 10 * MiB ? concat(ceil_div(high, MiB), "MiB") : concat(high);
  const std::string more_scratch =
      concat(", or a --scratch folder with more than the ", format_bytes(machine.scratch_budget),
             " free in ", machine.scratch);
  throw BudgetError(
      concat(title_of(task), " does not fit ", option, " ", format_bytes(given),
             ": the least budget that would do is ", format_bytes(high), ".\n  Use ", option, " ",
             typed, " or more", shortage.where.place == Place::file ? more_scratch : "", ".",
             list_largest(buffers)),
      high, given);
}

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
  Session session(machine_for(task, settings, forecast), {}, forecast);
  return report_of(task, session.machine(), rehearse_or_refuse(session, task));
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
  if (!settings.report_path.empty()) const PendingFile is_writable(settings.report_path);

  CallTrace trace(settings.trace_path, task.name());
  std::deque<BoundFiles> files;  // they outlive the session's work
  Session session(call->machine, control);
  session.recall(call->rehearsal);
  if (is_logged(EINFOLD_LOG_INFO)) {
    log_info("planned ", trim(report_of(task, call->machine, call->rehearsal.usage).text()));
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
