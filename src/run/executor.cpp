#include "run/executor.h"

#include <algorithm>
#include <future>
#include <list>

#include "base/errors.h"
#include "run/lane.h"
#include "run/monitor.h"

namespace einfold {
namespace {

class Execution {
 public:
  Execution(const Program& program, std::vector<Storage> storages, const RunControl& control)
      : program_(program), storages_(std::move(storages)), monitor_(program, control.should_stop) {
    if (control.stream != nullptr) await_caller(control.stream);
  }

  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  // After a failure, copies and kernels may still be using the memory that is about to go.
  ~Execution() {
    for (const Lease& bench : benches_) {
      for (const QueueKind kind : {QueueKind::in, QueueKind::compute, QueueKind::out}) {
        bench->device().table().queue_synchronize(bench->queue(kind).handle());
      }
    }
  }

  void allocate(const Machine& machine) {
    for (const DeviceId device : program_.devices) {
      Workbench& bench = *benches_.emplace_back(lease_workbench(device));
      bench.begin(nullptr);
      bench.synchronize();
      bench.stager(OpKind::load).reshape(program_.staging_in);
      bench.stager(OpKind::store).reshape(program_.staging_out);
      arenas_.push_back(
          bench.reserve_arena(program_.arena_bytes, arena_allowance(program_, machine)));
    }
    for (const Rest place : {Rest::device, Rest::host}) {
      const DeviceId device = place == Rest::host ? DeviceId{} : program_.devices.front();
      const Index bytes = program_.rest(place);
      rests_.push_back(bytes > 0 ? allocate_making_room(Device(device), bytes) : Memory{});
      storages_.push_back({.memory = rests_.back().get(), .device = device});
    }
    if (program_.rest(Rest::scratch) > 0) {
      scratch_ = File::scratch(program_.scratch, "the --scratch file");
      scratch_->reserve(program_.rest(Rest::scratch));
      storages_.push_back({.file = &*scratch_});
    }
  }

  Report run() {
    for (int stage = 0; stage < count_of(program_.stages); ++stage) run_stage(stage);
    Index host = program_.rest(Rest::host) + (program_.on_cpu() ? program_.arena_bytes : 0);
    for (const Lease& bench : benches_) {
      for (const OpKind kind : {OpKind::load, OpKind::store}) {
        if (bench->stager(kind).was_used()) host += bench->stager(kind).held_bytes();
      }
    }
    report_.peak_host_bytes = static_cast<double>(host);
    report_.peak_device_bytes = static_cast<double>(program_.device_bytes());
    return report_;
  }

 private:
  // Several queues take part, so the caller's earlier work is simply waited for.
  void await_caller(void* stream) {
    const auto on_gpu = [](const Storage& storage) { return !storage.device.is_cpu(); };
    const auto found = std::ranges::find_if(storages_, on_gpu);
    if (found == storages_.end()) return;
    const Lease bench = lease_workbench(found->device);
    bench->begin(stream);
    bench->synchronize();
  }

  // Whether the host has to copy for this queue, which then needs a thread of its own.
  bool needs_host(const Op& op) const {
    if (op.queue == QueueKind::compute) return false;
    const Storage& home = storages_[op.kind == OpKind::load ? op.a.storage : op.c.storage];
    return !home.in_host_memory() || op.a.dtype != op.c.dtype ||
           !benches_.front()->device().is_pinned(home.memory, 1);
  }

  void run_stage(int index) {
    const Stage& stage = program_.stages[index];
    StageContext context{program_, stage, storages_};
    const bool apart = std::ranges::any_of(stage.ops, [&](const Op& op) { return needs_host(op); });
    std::list<Lane> lanes;
    for (int device = 0; device < stage.cost.devices; ++device) {
      benches_[device]->reset_timelines();
      for (const QueueKind queue : {QueueKind::compute, QueueKind::in, QueueKind::out}) {
        if (queue != QueueKind::compute &&
            (!apart || std::ranges::count(stage.ops, queue, &Op::queue) == 0)) {
          continue;
        }
        lanes.emplace_back(context, device, *benches_[device], arenas_[device],
                           apart ? std::optional(queue) : std::nullopt);
      }
    }
    const auto tick = [&] {
      monitor_.tick(index,
                    static_cast<double>(context.iterations_done) / stage.tiling.iterations());
    };
    if (lanes.size() == 1) {
      while (lanes.front().step()) tick();
    } else {
      run_on_threads(context, lanes, tick);
    }
    for (const Lease& bench : benches_) bench->synchronize();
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
        for (const Lease& bench : benches_) bench->abandon();
        throw;
      }
    };
    std::vector<std::future<void>> threads;  // each joins as it is destroyed
    abandon_on_failure([&] {
      for (Lane& lane : lanes) {
        threads.push_back(std::async(std::launch::async, abandon_on_failure, [&lane] {
          while (lane.step()) {
          }
        }));
      }
      for (std::future<void>& thread : threads) {
        while (thread.wait_for(Monitor::period) != std::future_status::ready) tick();
        thread.get();
      }
    });
  }

  const Program& program_;
  std::vector<Storage> storages_;
  Monitor monitor_;
  std::vector<Lease> benches_;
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

Report execute(const Program& program, const Machine& machine, std::vector<Storage> storages,
               const RunControl& control) {
  for (const Stage& stage : program.stages) {
    if (stage.tiling.iterations() > static_cast<double>(size_limit)) {
      fail_value("the job needs ", format_number(stage.tiling.iterations()),
                 " iterations, which no machine would finish. Use larger budgets.");
    }
  }
  Execution execution(program, std::move(storages), control);
  execution.allocate(machine);
  return execution.run();
}

}  // namespace einfold
