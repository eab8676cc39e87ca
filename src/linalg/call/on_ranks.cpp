#include "linalg/call/on_ranks.h"

#include <algorithm>

#include "base/errors.h"
#include "base/log.h"
#include "linalg/call/deal.h"
#include "linalg/call/demand.h"
#include "linalg/call/refusal.h"
#include "linalg/checkpoint/step_checkpoint.h"
#include "machine/node_share.h"
#include "runtime/aliasing.h"

namespace einfold::linalg {
namespace {

// A message buffer takes at most budget / message_parts. Above ample_message_bytes it is no faster.
constexpr Index message_parts = 32;
constexpr Index ample_message_bytes = 4 * MiB;

// Bytes a second for each rank, over a link of 100 Gb/s.
constexpr double network_bandwidth = 10e9;

// Block sizes are estimated from Resources::room, without the vendors' workspaces. If the dry run
// does not fit, the room is cut by a third and tried again, up to this many times.
constexpr int most_shrinkings = 7;

// A forecast for more ranks than this runs a sample of them dry.
constexpr int most_forecast_ranks = 8;

// A factorization that every rank has run dry, and found to fit.
class RankFactorization {
 public:
  RankFactorization(Group& group, const SharedTask& task, const Settings& settings, bool forecast,
                    RunControl control = {}, StepCheckpoint* checkpoint = nullptr)
      : group_(group),
        task_(task),
        size_(settings.forecast_ranks > 0 ? settings.forecast_ranks : group.size()),
        control_(std::move(control)),
        checkpoint_(checkpoint) {
    Demand demand = demand_of(task.own, settings, settings.forecast_ranks > 0);
    gpu_ = demand.operand_gpu;
    settings_ =
        without_checkpoint(demand.forecast ? settings : with_node_share(settings, group, demand));
    demand.forecast = demand.forecast || forecast;
    machine_ = discover_machine(settings_, demand);
    if (settings_.node_share) machine_.scratch_budget /= settings_.node_share->host_sharers;
    if (checkpoint != nullptr) checkpoint->adopt(task.own, machine_);
    const DeviceId first = machine_.devices.front();
    if (gpu_ && gpu_->ordinal == DeviceId::several) gpu_ = first;
    const bool reaches_all = machine_.device_count() == 1 || machine_.peer_bandwidth > 0;
    const bool could_send =
        reaches_all && gpu_.value_or(first) == first && claims_gpu_memory(group, first);
    is_gpu_aware_ = group.least(could_send ? 1 : 0) == 1;
    if (is_gpu_aware_) gpu_ = first;
    if (const std::optional<Shortage> lacking = run_dry(machine_, demand.forecast)) {
      explain_shares(settings_, [&] { refuse_together(*lacking); });
    }
    if (checkpoint != nullptr) checkpoint->check_fits(planned_);
    if (settings_.forecast_ranks > 1) planned_ = forecast_for_ranks();
  }

  const Machine& machine() const { return machine_; }
  Report planned() const { return report(planned_); }

  // May be called only once. No work on the storages is pending when it returns or throws.
  Report run(std::span<const Storage> storages) {
    const std::unique_ptr<Session> session = std::move(session_);
    Redistributor redistributor(group_, settings_, message_bytes_, gpu_, machine_.threads);
    Team team(*session, terms_, group_.rank(), size_, &group_, &redistributor);
    await_stream(storages, control_.stream);
    if (checkpoint_ != nullptr) checkpoint_->open(task_.own, storages, control_);
    session->keep_in(checkpoint_);
    Usage used = session->run([&] { deal_task(team, task_, storages); });
    used.bytes_sent = redistributor.bytes_sent();
    used.estimated_seconds = planned_.estimated_seconds;
    return report(std::move(used));
  }

 private:
  Usage run_rank_dry(Session& session, int rank) const {
    Team team(session, terms_, rank, size_);
    const SharedTask task = settings_.forecast_ranks > 1 ? as_forecast(task_, rank, size_) : task_;
    Usage usage = session.run_dry([&] { deal_task(team, task, {}); });
    usage.bytes_sent = team.bytes_sent();
    usage.estimated_seconds += usage.bytes_sent / network_bandwidth;
    return usage;
  }

  // The mean work of the ranks, and their largest peaks and time. The sample's places in their
  // groups differ, so that it does not keep to one column of a grid. The first rank, which has the
  // most blocks, has decided that the task fits, and stands in for any that would not.
  Usage forecast_for_ranks() const {
    const int count = std::min(size_, most_forecast_ranks);
    Usage mean;
    double seconds = 0;
    for (int i = 0; i < count; ++i) {
      const Index first = share_begin(size_, count, i);
      const Index group = share_begin(size_, count, i + 1) - first;
      const auto rank = static_cast<int>(first + (group * (3 * i % count) / count));
      Usage one;
      try {
        Session session(session_->machine(), control_, true);
        one = rank == 0 ? planned_ : run_rank_dry(session, rank);
      } catch (const Shortage&) {
        one = planned_;
      }
      mean.add(one, static_cast<double>(group) / size_);
      seconds = std::max(seconds, one.estimated_seconds);
    }
    mean.estimated_seconds = seconds;
    return mean;
  }

  // Collective. Returns nullopt if the task fits every rank, and otherwise a rank's shortage.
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
              group_.largest(machine.is_cpu() ? 0 : 1) == 1, is_gpu_aware_};
    for (int shrinkings = 0;; ++shrinkings, terms_.room = terms_.room / 3 * 2) {
      std::optional<Shortage> own;
      try {
        session_ = std::make_unique<Session>(machine, control_, forecast);
        planned_ = run_rank_dry(*session_, settings_.forecast_ranks > 0 ? 0 : group_.rank());
      } catch (const Shortage& shortage) {
        own = shortage;
      }
      // The fastest tier that any rank lacks.
      const Index tier = group_.least(own ? static_cast<Index>(own->tier) : size_limit);
      if (tier == size_limit) return std::nullopt;
      if (shrinkings < most_shrinkings) continue;
      return own && own->tier == static_cast<Tier>(tier)
                 ? *own
                 : Shortage(static_cast<Tier>(tier), "", 0, 0);
    }
  }

  // All ranks start from the least budgets of any rank, so their collective dry runs stay in step.
  [[noreturn]] void refuse_together(const Shortage& lacking) {
    Machine least = machine_;
    least.device_budget = group_.least(least.device_budget);
    least.host_budget = group_.least(least.host_budget);
    refuse(task_.whole, least, lacking, [&](const Machine& tried) { return run_dry(tried, true); });
  }

  Index buffer_bytes() const { return MessageBuffers::buffer_count * message_bytes_; }

  Report report(Usage usage) const {
    usage.hold(DeviceId{}, buffer_bytes());
    if (gpu_) usage.hold(*gpu_, buffer_bytes());
    Report::Outline outline = outline_of(task_.whole, std::move(usage), Budgets::of(machine_));
    gather_outline(group_, size_, outline);
    return make_report(std::move(outline));
  }

  Group& group_;
  const SharedTask& task_;
  int size_;
  RunControl control_;
  StepCheckpoint* checkpoint_;
  std::optional<DeviceId> gpu_;  // the GPU that holds the caller's operands, or that panels leave
  bool is_gpu_aware_ = false;
  Settings settings_;
  Machine machine_;
  Index message_bytes_ = 0;
  Resources terms_{};
  std::unique_ptr<Session> session_;
  Usage planned_;
};

}  // namespace

Report estimate_on_ranks(Call call, const Problem& problem, const std::vector<Tensor>& operands,
                         const std::vector<Tensor>& results) {
  Report report;
  call.together([&](Group& group) {
    const SharedTask task = gather_task(group, problem, operands, results, call.settings());
    report = RankFactorization(group, task, call.settings(),
                               std::ranges::any_of(operands, is_description), call.control())
                 .planned();
  });
  return report;
}

Report factorize_on_ranks(Call call, const Problem& problem, const std::vector<Tensor>& operands,
                          const std::vector<Tensor>& results) {
  Report report;
  call.together([&](Group& group) {
    const SharedTask task = gather_task(group, problem, operands, results, call.settings());
    check_addresses(task.own, operands, results, call.settings());
    for (const Tensor& result : results) {
      if (std::ranges::any_of(operands, [&](const Tensor& in) { return maps_file_of(result, in); }))
        fail_value("with ranks, no result may map an operand's file. Give it memory of its own.");
    }
    const std::unique_ptr<StepCheckpoint> checkpoint = checkpoint_for(call.settings(), &group);
    const auto work = [&](OpenTensors& tensors) {
      RankFactorization planned(group, task, call.settings(), false, call.control(),
                                checkpoint.get());
      if (group.largest(is_logged(EINFOLD_LOG_INFO) ? 1 : 0) == 1) {
        const Report forecast = planned.planned();
        if (group.rank() == 0) log_info("planned ", trim(forecast.text()));
      }
      return planned.run(
          tensors.open(operands, completed(task.own, results), planned.machine(), {}));
    };
    const auto whole_call = [&] { return call.run(task.whole.name(), operands, results, work); };
    report = checkpoint ? checkpoint->remove_after(whole_call) : whole_call();
  });
  return report;
}

}  // namespace einfold::linalg
