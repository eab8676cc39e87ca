#include "contract/run/executor.h"

#include <algorithm>
#include <future>
#include <list>
#include <numeric>

#include "base/errors.h"
#include "base/log.h"
#include "contract/checkpoint/checkpoint.h"
#include "contract/run/lane.h"
#include "contract/run/result_tile.h"
#include "runtime/progress.h"

namespace einfold {
namespace {

class Execution {
 public:
  Execution(const Program& program, std::vector<Storage> storages, const RunControl& control,
            Checkpoint* checkpoint)
      : program_(program),
        storages_(std::move(storages)),
        checkpoint_(checkpoint),
        factors_{control.alpha, control.beta},
        progress_bar_(program, control.should_stop) {
    // Several queues take part, so the caller's earlier work is simply waited for.
    await_stream(storages_, control.stream);
  }

  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  // After a failure, copies and kernels may still be using the memory that is about to go.
  ~Execution() {
    for (const QueueLease& queues : queue_sets_) {
      for (const QueueKind kind : {QueueKind::in, QueueKind::compute, QueueKind::out}) {
        queues->device().table().queue_synchronize(queues->queue(kind).handle());
      }
    }
  }

  void allocate(const Machine& machine) {
    for (const DeviceId device : program_.devices) {
      QueueSet& queues = *queue_sets_.emplace_back(lease_queues(device));
      queues.begin(nullptr);
      queues.synchronize();
      queues.stager(OpKind::load).reshape(program_.staging_in, machine.warn_on_pin_failure);
      queues.stager(OpKind::store).reshape(program_.staging_out, machine.warn_on_pin_failure);
      arenas_.push_back(
          queues.reserve_arena(program_.arena_bytes, arena_allowance(program_, machine)));
    }
    for (const Rest place : {Rest::device, Rest::host}) {
      const DeviceId device = place == Rest::host ? DeviceId{} : program_.devices.front();
      const Index bytes = program_.rest(place);
      rests_.push_back(bytes > 0 ? allocate_making_room(Device(device), bytes) : Memory{});
      storages_.push_back({.memory = rests_.back().get(), .device = device});
    }
    if (checkpoint_ != nullptr) {
      storages_.push_back({.file = &checkpoint_->data()});
    } else if (program_.rest(Rest::scratch) > 0) {
      scratch_ = File::scratch(program_.scratch, "the --scratch file");
      scratch_->reserve(program_.rest(Rest::scratch));
      storages_.push_back({.file = &*scratch_});
    }
  }

  Report run() {
    const int first = checkpoint_ != nullptr ? checkpoint_->stage() : 0;
    for (int stage = first; stage < count_of(program_.stages); ++stage) run_stage(stage);
    Index host = program_.rest(Rest::host) + (program_.on_cpu() ? program_.arena_bytes : 0);
    for (const QueueLease& queues : queue_sets_) {
      for (const OpKind kind : {OpKind::load, OpKind::store}) {
        if (queues->stager(kind).was_used()) host += queues->stager(kind).held_bytes();
      }
    }
    report_.peak_host_bytes = static_cast<double>(host);
    report_.peak_device_bytes = static_cast<double>(program_.device_bytes());
    return report_;
  }

 private:
  // Whether the host has to copy for this queue, which then needs a thread of its own.
  bool needs_host(const Op& op) const {
    if (op.queue == QueueKind::compute) return false;
    const Storage& home = storages_[op.kind == OpKind::load ? op.a.storage : op.c.storage];
    return !home.in_host_memory() || op.a.dtype != op.c.dtype ||
           !queue_sets_.front()->device().is_pinned(home.memory, 1);
  }

  void run_stage(int index) {
    const Stage& stage = program_.stages[index];
    const TraceSpan span("stage", is_observed() ? concat("stage ", index + 1) : "");
    log_debug("stage ", index + 1, " of ", program_.stages.size(),
              " begins: ", format_number(stage.tiling.iterations(), 15), " iterations on ",
              counted(stage.cost.devices, "device"));
    Shares shares(stage, index == 0 ? program_.slice_range : std::nullopt);
    // The last stage only copies the result to the output, which no checkpoint holds.
    const bool saves = checkpoint_ != nullptr && index + 1 < count_of(program_.stages);
    if (saves) shares.skip(checkpoint_->done());
    for (bool last = false; !last;) {
      const Index before = std::reduce(shares.done().begin(), shares.done().end());
      const std::vector<Portion> portions =
          shares.take(saves ? checkpoint_->portion_limit(shares) : size_limit);
      run_portions(stage, portions, [&](Index done) {
        progress_bar_.tick(
            index, static_cast<double>(before + done) / static_cast<double>(shares.total()));
      });
      last = shares.finished();
      if (last) {
        shares.for_each_idle_tile([&](int device, Index iteration) {
          ResultTile(stage, device, iteration, storages_).clear();
          progress_bar_.tick(index, 1);
        });
      }
      if (saves) checkpoint_->save(shares, portions, storages_);
    }
  }

  void run_portions(const Stage& stage, std::span<const Portion> portions,
                    const std::function<void(Index)>& note_progress) {
    StageContext context{program_, stage, storages_, factors_};
    const bool apart = std::ranges::any_of(stage.ops, [&](const Op& op) { return needs_host(op); });
    std::list<Lane> lanes;
    for (int device = 0; device < stage.cost.devices; ++device) {
      if (portions[device].span.empty()) continue;
      queue_sets_[device]->reset_timelines();
      for (const QueueKind queue : {QueueKind::compute, QueueKind::in, QueueKind::out}) {
        if (queue != QueueKind::compute &&
            (!apart || std::ranges::count(stage.ops, queue, &Op::queue) == 0)) {
          continue;
        }
        lanes.emplace_back(context, device, portions[device].span, *queue_sets_[device],
                           arenas_[device], apart ? std::optional(queue) : std::nullopt);
      }
    }
    const auto tick = [&] { note_progress(context.iterations_done); };
    if (lanes.size() == 1) {
      while (lanes.front().step()) tick();
    } else {
      run_on_threads(context, lanes, tick);
    }
    for (const QueueLease& queues : queue_sets_) queues->synchronize();
    for (const Lane& lane : lanes) {
      report_.flops += lane.counters().flops;
      if (program_.on_cpu()) continue;
      report_.bytes_to_device += lane.counters().bytes_in;
      report_.bytes_from_device += lane.counters().bytes_out;
    }
  }

  void run_on_threads(StageContext& context, std::list<Lane>& lanes,
                      const std::function<void()>& tick) {
    const auto abandon_on_failure = [&](const auto& work) {
      try {
        work();
      } catch (...) {
        context.abandoned = true;
        for (const QueueLease& queues : queue_sets_) queues->abandon();
        throw;
      }
    };
    std::vector<std::future<void>> threads;  // each joins as it is destroyed
    threads.reserve(lanes.size());  // one that found no room would be joined before it is abandoned
    abandon_on_failure([&] {
      for (Lane& lane : lanes) {
        threads.push_back(std::async(std::launch::async, abandon_on_failure, [&lane] {
          while (lane.step()) {
          }
        }));
      }
      for (std::future<void>& thread : threads) {
        while (thread.wait_for(Progress::period) != std::future_status::ready) tick();
        thread.get();
      }
      if (!threads.empty()) tick();  // portions may all be shorter than the period
    });
  }

  const Program& program_;
  std::vector<Storage> storages_;
  Checkpoint* checkpoint_;
  Factors factors_;
  Progress progress_bar_;
  std::vector<QueueLease> queue_sets_;
  std::vector<std::byte*> arenas_;
  std::vector<Memory> rests_;
  std::optional<File> scratch_;
  Report report_;
};

}  // namespace

Index arena_allowance(const Program& program, const Machine& machine) {
  return program.on_cpu() ? machine.host_budget - program.rest(Rest::host)
                          : machine.usable_device_bytes() - program.rest(Rest::device);
}

void await_stream(std::span<const Storage> storages, void* stream) {
  if (stream == nullptr) return;
  const auto on_gpu = [](const Storage& storage) { return !storage.device.is_cpu(); };
  const auto found = std::ranges::find_if(storages, on_gpu);
  if (found == storages.end()) return;
  const QueueLease queues = lease_queues(found->device);
  queues->begin(stream);
  queues->synchronize();
}

void check_iterations(const Tiling& tiling) {
  if (tiling.iterations() <= static_cast<double>(size_limit)) return;
  fail_value("the job needs ", format_number(tiling.iterations()),
             " iterations, which no machine would finish. Use larger budgets.");
}

Report execute(const Program& program, const Machine& machine, std::vector<Storage> storages,
               const RunControl& control, Checkpoint* checkpoint) {
  for (const Stage& stage : program.stages) check_iterations(stage.tiling);
  Execution execution(program, std::move(storages), control, checkpoint);
  execution.allocate(machine);
  return execution.run();
}

}  // namespace einfold
