#include "contract/run/executor.h"

#include <algorithm>
#include <list>
#include <numeric>

#include "base/errors.h"
#include "base/log.h"
#include "contract/checkpoint/stage_checkpoint.h"
#include "contract/run/lane.h"
#include "contract/run/result_tile.h"
#include "runtime/allocation.h"
#include "runtime/progress.h"
#include "runtime/task_group.h"

namespace einfold {
namespace {

class Execution {
 public:
  Execution(const Program& program, std::vector<Storage> storages, const RunControl& control,
            StageCheckpoint* checkpoint)
      : program_(program),
        storages_(std::move(storages)),
        checkpoint_(checkpoint),
        factors_{control.alpha, control.beta},
        progress_(control.should_stop) {
    for (const Stage& stage : program.stages) figures_.estimated_seconds += stage.cost.seconds;
    // Several queues take part, so the caller's earlier work is simply waited for.
    await_stream(storages_, control.stream);
  }

  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  // After a failure, copies and kernels may still be using the memory that is about to go.
  ~Execution() {
    for (const QueueLease& queues : queue_sets_) queues->drain();
  }

  void allocate(const Machine& machine) {
    for (const DeviceId device : program_.devices) {
      QueueSet& queues = *queue_sets_.emplace_back(lease_queues(device));
      queues.stager(Direction::load).reshape(program_.staging_in, machine.warn_on_pin_failure);
      queues.stager(Direction::store).reshape(program_.staging_out, machine.warn_on_pin_failure);
      arenas_.emplace_back(device, arena_request(program_, machine, count_of(arenas_)));
    }
    figures_.hold(program_.devices.front(), program_.arena_bytes);
    figures_.hold(DeviceId{}, machine.store_bytes());
    for (const Tier place : {Tier::device, Tier::host, Tier::scratch}) {
      const DeviceId where = location_of(place, machine);
      const Index bytes = program_.rest(place);
      figures_.hold(where, bytes);
      if (place == Tier::scratch && checkpoint_ != nullptr) {
        storages_.push_back(Storage::in(checkpoint_->data()));
      } else {
        const bool is_empty = bytes == 0 || where.ordinal == DeviceId::several;
        storages_.push_back(
            is_empty ? Storage{} : rests_.emplace_back(where, bytes, program_.scratch).storage());
      }
    }
    allocate_stripes();
    for (const PackedIntermediate& packed : program_.packed) {
      const PackedArray& array = packed_.emplace_back(packed.array_in(storages_));
      storages_.push_back({.device = {Place::file}, .packed = &array});
    }
  }

  Figures run() {
    const int first = checkpoint_ != nullptr ? checkpoint_->stage() : 0;
    for (int stage = 0; stage < count_of(program_.stages); ++stage) {
      if (stage >= first) run_stage(stage);
      seconds_done_ += program_.stages[stage].cost.seconds;
    }
    for (const QueueLease& queues : queue_sets_)
      figures_.hold(DeviceId{}, queues->used_staging_bytes());
    return figures_;
  }

 private:
  void allocate_stripes() {
    const StripeLayout& layout = program_.stripes;
    std::vector<std::byte*> rooms;
    for (int device = 0; device < count_of(layout.device_bytes); ++device) {
      rooms.push_back(rests_.emplace_back(program_.devices[device], layout.device_bytes[device])
                          .storage()
                          .memory);
    }
    for (const std::vector<StripeLayout::Place>& places : layout.tensors) {
      Stripes& stripes = stripes_.emplace_back();
      for (int device = 0; device < count_of(places); ++device) {
        const auto [offset, bytes] = places[device];
        const Index begin = stripes.empty() ? 0 : stripes.back().end;
        if (bytes > 0)
          stripes.push_back(
              {begin, begin + bytes, program_.devices[device], rooms[device] + offset});
      }
      storages_.push_back(Storage::over(stripes));
    }
  }

  // Whether a host thread takes part in this transfer. If so, each queue gets a thread of its own.
  bool needs_host(const Op& op) const {
    if (op.queue == QueueKind::compute) return false;
    const Storage& home = storages_[op.kind == OpKind::load ? op.a.storage : op.c.storage];
    return !home.in_host_memory() || op.a.dtype != op.c.dtype ||
           !queue_sets_.front()->device().is_pinned(home.memory, 1);
  }

  void tick(int stage, double fraction_of_stage) {
    const double seconds =
        seconds_done_ + (fraction_of_stage * program_.stages[stage].cost.seconds);
    progress_.tick(seconds / figures_.estimated_seconds, stage, count_of(program_.stages));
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
        tick(index, static_cast<double>(before + done) / static_cast<double>(shares.total()));
      });
      last = shares.finished();
      if (last) {
        shares.for_each_idle_tile([&](int device, Index iteration) {
          ResultTile(stage, device, iteration, storages_).clear();
          tick(index, 1);
        });
      }
      if (saves) checkpoint_->save(shares, portions);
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
                           arenas_[device].data(), apart ? std::optional(queue) : std::nullopt);
      }
    }
    const auto note = [&] { note_progress(context.iterations_done); };
    if (lanes.size() == 1) {
      while (lanes.front().step()) note();
    } else {
      TaskGroup threads([&] {
        context.abandoned = true;
        for (const QueueLease& queues : queue_sets_) queues->abandon();
      });
      for (Lane& lane : lanes) {
        threads.start([&lane] {
          while (lane.step()) {
          }
        });
      }
      threads.wait(note);
    }
    for (const QueueLease& queues : queue_sets_) queues->synchronize();
    for (const Lane& lane : lanes) figures_.add(lane.figures());
  }

  const Program& program_;
  std::vector<Storage> storages_;
  StageCheckpoint* checkpoint_;
  Factors factors_;
  Progress progress_;
  double seconds_done_ = 0;
  std::vector<QueueLease> queue_sets_;
  std::vector<Block> arenas_;
  std::vector<Allocation> rests_;
  std::list<Stripes> stripes_;
  std::list<PackedArray> packed_;
  Figures figures_;
};

}  // namespace

BlockRequest arena_request(const Program& program, const Machine& machine, int device) {
  const Index room = program.on_cpu()
                         ? machine.usable_host_bytes() - program.rest(Tier::host)
                         : machine.usable_device_bytes(device) - program.rest_on(device);
  return arena_request(program.arena_bytes, room);
}

BlockRequest arena_request(Index bytes, Index room) {
  return {bytes, room, room, BlockRequest::Keep::while_planned};
}

void check_iterations(const Tiling& tiling) {
  if (tiling.iterations() <= static_cast<double>(size_limit)) return;
  fail_value("the job needs ", format_number(tiling.iterations()),
             " iterations, which no machine would finish. Use larger budgets.");
}

Figures execute(const Program& program, const Machine& machine, std::vector<Storage> storages,
                const RunControl& control, StageCheckpoint* checkpoint) {
  for (const Stage& stage : program.stages) check_iterations(stage.tiling);
  Execution execution(program, std::move(storages), control, checkpoint);
  execution.allocate(machine);
  return execution.run();
}

}  // namespace einfold
