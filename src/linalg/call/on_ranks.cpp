#include "linalg/call/on_ranks.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/log.h"
#include "contract/run/executor.h"
#include "contract/spread_plan.h"
#include "linalg/call/demand.h"
#include "linalg/call/drive_team.h"
#include "linalg/call/refusal.h"
#include "linalg/call/report.h"
#include "machine/node_share.h"
#include "ranks/join.h"
#include "runtime/call_trace.h"
#include "runtime/open_tensors.h"
#include "runtime/report.h"
#include "runtime/shared_file.h"
#include "runtime/side_files.h"

namespace einfold::linalg::on_ranks {
namespace {

// Each buffer for messages takes this part of a budget. Larger ones are no faster.
constexpr Index message_parts = 32;
constexpr Index ample_message_bytes = 4 * MiB;

// Block sizes follow from the room by estimates, which leave out the vendors' workspaces. Where
// they do not fit, the room is taken to be smaller, this many times.
constexpr int most_shrinkings = 7;

// A factorization that every rank has rehearsed, and found to fit.
class RankCall {
 public:
  RankCall(einfold::Group& group, const SharedTask& task, const Settings& settings, bool forecast,
           RunControl control = {})
      : group_(group),
        task_(task),
        size_(settings.forecast_ranks > 0 ? settings.forecast_ranks : group.size()),
        control_(std::move(control)) {
    control_.should_stop = group.or_alarmed(control_.should_stop);
    Demand demand = demand_of(task.own, settings, settings.forecast_ranks > 0);
    gpu_ = demand.operand_gpu;
    settings_ = demand.forecast ? settings : with_node_share(settings, group, demand);
    demand.forecast = demand.forecast || forecast;
    machine_ = discover_machine(settings_, demand);
    if (settings_.node_share) machine_.scratch_budget /= settings_.node_share->host_sharers;
    if (const std::optional<Shortage> lacking = run_dry(machine_, demand.forecast)) {
      explain_shares(settings_, [&] { refuse_together(*lacking); });
    }
  }

  const Machine& machine() const { return machine_; }
  Report planned() const { return report(planned_, planned_bytes_, std::nullopt); }

  // Once. No work on the storages is left when it returns or throws.
  void run(std::span<const Storage> storages) {
    const std::unique_ptr<Session> session = std::move(session_);
    Redistributor redistributor(group_, settings_, message_bytes_, gpu_, machine_.threads);
    spmd::Team team(*session, terms_, group_.rank(), size_, &group_, &redistributor);
    await_stream(storages, control_.stream);
    used_ = session->run([&] { drive_team(team, task_, storages); });
    bytes_sent_ = redistributor.bytes_sent();
  }

  Report measured(double seconds) const { return report(used_, bytes_sent_, seconds); }

 private:
  // Collective. Nothing if the task fits every rank, and otherwise the memory that one lacks.
  std::optional<Shortage> run_dry(Machine machine, bool forecast) {
    Index largest = 0;
    for (const auto* roles : {&task_.whole.operands, &task_.whole.results}) {
      for (const Role& role : *roles) {
        largest = std::max(
            largest, checked_volume(role.tensor.shape, size_of(task_.whole.dtype), role.name));
      }
    }
    const Index budget = std::min(machine.host_budget, gpu_ ? machine.device_budget : size_limit);
    message_bytes_ =
        round_up(group_.least(std::clamp<Index>(std::min(budget / message_parts, largest / size_),
                                                1, ample_message_bytes)),
                 Stack::alignment);
    machine.host_budget = std::max<Index>(machine.host_budget - buffer_bytes(), 0);
    if (gpu_ && !machine.is_cpu()) {
      machine.device_budget = std::max<Index>(machine.device_budget - buffer_bytes(), 0);
    }
    terms_ = {group_.least(Session(machine, {}, true).room_beside_homes()),
              static_cast<int>(group_.least(machine.device_count())),
              group_.largest(machine.is_cpu() ? 0 : 1) == 1};
    for (int shrinkings = 0;; ++shrinkings, terms_.room = terms_.room / 3 * 2) {
      std::optional<Shortage> own;
      try {
        session_ = std::make_unique<Session>(machine, control_, forecast);
        spmd::Team team(*session_, terms_, settings_.forecast_ranks > 0 ? 0 : group_.rank(), size_);
        planned_ = session_->run_dry([&] { drive_team(team, task_, {}); });
        planned_bytes_ = team.bytes_sent();
      } catch (const Shortage& shortage) {
        own = shortage;
      }
      const Index place = group_.largest(own ? static_cast<Index>(own->where.place) : -1);
      if (place < 0) return std::nullopt;
      if (shrinkings < most_shrinkings) continue;
      const DeviceId lacking{static_cast<Place>(place)};
      return own && own->where.place == lacking.place ? *own : Shortage(lacking, 0, 0);
    }
  }

  // The ranks search alike, from the least of their budgets.
  [[noreturn]] void refuse_together(const Shortage& lacking) {
    Machine least = machine_;
    least.device_budget = group_.least(least.device_budget);
    least.host_budget = group_.least(least.host_budget);
    refuse(task_.whole, least, lacking, [&](const Machine& tried) { return run_dry(tried, true); });
  }

  Index buffer_bytes() const { return MessageBuffers::buffer_count * message_bytes_; }

  Report report(const Usage& usage, double bytes_sent, std::optional<double> seconds) const {
    std::vector<std::string> methods;
    for (const std::string& text : group_.gather_text(join(usage.methods, "\n"))) {
      for (std::string& method : split(text, '\n')) {
        if (!method.empty() && std::ranges::count(methods, method) == 0)
          methods.push_back(std::move(method));
      }
    }
    Json members{{"operation", std::string(task_.whole.name())},
                 {"methods", methods},
                 {"ssa_path", Json::array()},
                 {"sliced", Json::array()},
                 {"host_budget_bytes", machine_.host_budget}};
    if (!machine_.is_cpu()) members["device_budget_bytes"] = machine_.device_budget;
    const RankFigures figures{usage.flops,
                              static_cast<double>(usage.device_bytes + (gpu_ ? buffer_bytes() : 0)),
                              static_cast<double>(usage.host_bytes + buffer_bytes()),
                              static_cast<double>(usage.scratch_bytes),
                              usage.bytes_to_device,
                              usage.bytes_from_device,
                              bytes_sent};
    return tally(
        group_, size_, figures, machine_, usage.devices, std::move(members),
        concat(title_of(task_.whole), ", on ", counted(size_, "rank"), "; this one has ",
               join(usage.devices, ", "), "\n\nmethods         ", join(methods, "; "), "\n"),
        seconds);
  }

  einfold::Group& group_;
  const SharedTask& task_;
  int size_;
  RunControl control_;
  std::optional<DeviceId> gpu_;  // that of the caller's tensors
  Settings settings_;
  Machine machine_;
  Index message_bytes_ = 0;
  spmd::Terms terms_{};
  std::unique_ptr<Session> session_;
  Usage planned_, used_;
  double planned_bytes_ = 0;
  double bytes_sent_ = 0;
};

// Calls work(group, settings) on all ranks together.
template <class Work>
auto on_all(const Options& options, const Work& work) {
  const Settings settings = resolve_settings(options);
  const std::shared_ptr<einfold::Group> group = join_group(settings.comm);
  decltype(work(*group, settings)) result;
  group->together([&] { result = work(*group, settings); });
  return result;
}

}  // namespace

bool is_wanted(const std::vector<Tensor>& operands, const std::vector<Tensor>& results,
               const Options& options) {
  return std::ranges::any_of(results, &Tensor::is_block) ||
         SpreadPlan::is_wanted(operands, nullptr, options);
}

std::vector<Tensor> describe_results(const Problem& problem, const std::vector<Tensor>& operands,
                                     const Options& options) {
  return on_all(options, [&](einfold::Group& group, const Settings& settings) {
    SharedTask task = gather_task(group, problem, operands, {}, settings);
    std::vector<Tensor> tensors;
    for (Role& role : task.own.results) tensors.push_back(std::move(role.tensor));
    return tensors;
  });
}

Report dry_run(const Problem& problem, const std::vector<Tensor>& operands,
               const std::vector<Tensor>& results, const Options& options) {
  return on_all(options, [&](einfold::Group& group, const Settings& settings) {
    const SharedTask task = gather_task(group, problem, operands, results, settings);
    return RankCall(group, task, settings, std::ranges::any_of(operands, is_description)).planned();
  });
}

Report run(const Problem& problem, const std::vector<Tensor>& operands,
           const std::vector<Tensor>& results, const Options& options, const RunControl& control) {
  const auto start = std::chrono::steady_clock::now();
  return on_all(options, [&](einfold::Group& group, const Settings& settings) {
    if (settings.forecast_ranks > 0) {
      fail_value("--ranks is only for a dry run. To run, start that many with mpirun or srun.");
    }
    if (control.scales())
      fail_value("alpha and beta are for contractions, not for factorizations.");
    if (results.empty()) fail_value("a factorization needs tensors for its results.");
    const SharedTask task = gather_task(group, problem, operands, results, settings);
    check_addresses(task.own, settings);
    check_side_files(settings, operands, results);
    if (group.rank() == 0) probe_report_file(settings);
    CallTrace trace(settings.trace_path, task.whole.name(), &group);
    RankCall call(group, task, settings, false, control);
    if (group.largest(is_logged(EINFOLD_LOG_INFO) ? 1 : 0) == 1) {
      const Report planned = call.planned();
      if (group.rank() == 0) log_info("planned ", trim(planned.text()));
    }

    std::deque<SharedFile> outputs;
    std::vector<Storage> storages;
    for (const auto& [name, core_ndim, tensor] : task.own.results) {
      storages.push_back(
          tensor.place == Place::file
              ? outputs.emplace_back(group, tensor.path, tensor.dtype, tensor.shape).part().storage
              : BoundFiles({tensor}).storages().back());
    }
    const BoundFiles inputs(operands, {settings.scratch, call.machine().host_budget,
                                       group.or_alarmed(control.should_stop)});
    storages.insert(storages.begin(), inputs.storages().begin(), inputs.storages().end());
    call.run(storages);
    for (SharedFile& file : outputs) file.prepare();
    trace.finish();

    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    Report report = call.measured(elapsed.count());
    write_report(group, report, settings.report_path);
    for (SharedFile& file : outputs)
      file.commit();  // last, so that a failure leaves all older ones
    return report;
  });
}

}  // namespace einfold::linalg::on_ranks
