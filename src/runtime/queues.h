// The queues of one run on one device, with their staging buffers. They are pooled between runs.
#pragma once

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
  Stager& stager(Direction direction) { return stagers_[static_cast<size_t>(direction)]; }

  // Binds the compute queue to the caller's stream. Null restores the queue's own stream.
  void bind(void* stream) const { queue(QueueKind::compute).bind(stream); }
  void synchronize() const;
  // synchronize() for clean-up after a failure: the device's errors are ignored.
  void drain() const noexcept;

  // The pinned memory that transfers have used since the stagers were last reshaped.
  Index used_staging_bytes() const;

  void reset_timelines();
  void abandon();

 private:
  Device device_;
  std::array<Queue, queue_count> queues_;
  std::array<Timeline, queue_count + 1> timelines_;
  std::array<Stager, 2> stagers_;
};

struct ReturnQueues {
  void operator()(QueueSet* queues) const;
};
using QueueLease = std::unique_ptr<QueueSet, ReturnQueues>;

QueueLease lease_queues(DeviceId device);
void release_idle_queues();

// Waits for the caller's earlier work: in `stream` on the first GPU of `storages`, and in the
// default stream of each other GPU among them, or of all if `stream` is null. A GPU's own queues
// follow its default stream by themselves, but a peer's do not.
void await_stream(std::span<const Storage> storages, void* stream);

}  // namespace einfold
