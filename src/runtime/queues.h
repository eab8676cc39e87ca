// What a run needs on one device. QueueSets are pooled, so that later runs allocate nothing.
#pragma once

#include <array>
#include <memory>

#include "runtime/stager.h"
#include "runtime/timeline.h"

namespace einfold {

class QueueSet {
 public:
  explicit QueueSet(DeviceId id);

  const Device& device() const { return device_; }
  const Queue& queue(QueueKind kind) const { return queues_[static_cast<size_t>(kind)]; }
  Timeline& timeline(QueueKind kind) { return timelines_[static_cast<size_t>(kind)]; }
  Timeline& pace() { return timelines_.back(); }  // of iterations on the compute queue
  Stager& stager(OpKind kind) { return kind == OpKind::load ? stager_in_ : stager_out_; }

  // An arena that is kept from an earlier run will do if it is no larger than `allowed`.
  std::byte* reserve_arena(Index bytes, Index allowed);
  Index arena_bytes() const { return arena_bytes_; }
  void release_arena();

  // Puts the compute queue in the caller's stream, or back in its own for null, behind whatever
  // an earlier run left going in the arena.
  void begin(void* stream);

  // Ends a run without waiting for it.
  void leave_running();

  void synchronize();
  void reset_timelines();
  void abandon();

 private:
  Device device_;
  std::array<Queue, queue_count> queues_;
  std::array<Timeline, queue_count + 1> timelines_;
  Stager stager_in_;
  Stager stager_out_;
  Event last_use_;
  bool running_ = false;
  Memory arena_;
  Index arena_bytes_ = 0;
};

struct ReturnToPool {
  void operator()(QueueSet* queues) const;
};
using QueueLease = std::unique_ptr<QueueSet, ReturnToPool>;

QueueLease lease_queues(DeviceId device);

// The arenas of the idle workbenches on a device.
Index kept_bytes(DeviceId device);

// Plans count those arenas as free, so they go before anything more is allocated there.
Memory allocate_making_room(const Device& device, Index bytes);

// An arena above this is only kept while a plan that needs it is alive.
inline Index modest_arena_bytes(DeviceId device) { return device.is_cpu() ? 128 * MiB : GiB; }

void release_large_arenas();
void release_idle_queues();

}  // namespace einfold
