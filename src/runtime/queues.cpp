#include "runtime/queues.h"

#include <algorithm>
#include <mutex>

#include "base/log.h"

namespace einfold {
namespace {

struct Pool {
  std::mutex mutex;
  std::vector<std::unique_ptr<QueueSet>> idle;
  size_t made = 0;  // no fewer than are idle or leased
};

// Never destroyed: at exit the vendor's runtime may already be gone.
Pool& pool() {
  static auto* const instance = new Pool;
  return *instance;
}

}  // namespace

QueueSet::QueueSet(DeviceId id)
    : device_(id),
      queues_{Queue(device_), Queue(device_, "copies in"), Queue(device_, "copies out")},
      timelines_{Timeline(device_), Timeline(device_), Timeline(device_), Timeline(device_)},
      stager_in_(device_),
      stager_out_(device_),
      last_use_(device_) {}

std::byte* QueueSet::reserve_arena(Index bytes, Index allowed) {
  if (arena_bytes_ < bytes || arena_bytes_ > allowed) {
    release_arena();
    if (bytes > 0) arena_ = allocate_making_room(device_, bytes);
    arena_bytes_ = bytes;
  }
  return arena_.get();
}

void QueueSet::release_arena() {
  if (running_) last_use_.synchronize();
  running_ = false;
  arena_.reset();
  arena_bytes_ = 0;
}

void QueueSet::begin(void* stream) {
  queue(QueueKind::compute).bind(stream);
  if (running_) last_use_.hold_back(queue(QueueKind::compute));
}

void QueueSet::leave_running() {
  if (arena_bytes_ == 0) return;
  last_use_.record(queue(QueueKind::compute));
  running_ = true;
}

void QueueSet::synchronize() {
  for (const Queue& each : queues_) each.synchronize();
  running_ = false;
}

void QueueSet::reset_timelines() {
  for (Timeline& each : timelines_) each.reset();
}

void QueueSet::abandon() {
  for (Timeline& each : timelines_) each.abandon();
}

void ReturnToPool::operator()(QueueSet* queues) const {
  queues->queue(QueueKind::compute).bind(nullptr);
  const std::scoped_lock lock(pool().mutex);
  pool().idle.emplace_back(queues);  // for which there is room, so that it cannot throw
}

QueueLease lease_queues(DeviceId device) {
  {
    const std::scoped_lock lock(pool().mutex);
    auto& idle = pool().idle;
    const auto found = std::find_if(idle.rbegin(), idle.rend(), [&](const auto& queues) {
      return queues->device().id() == device;
    });
    if (found != idle.rend()) {
      QueueLease lease(found->release());
      idle.erase(std::next(found).base());
      return lease;
    }
    idle.reserve(++pool().made);
  }
  return QueueLease(new QueueSet(device));
}

Index kept_bytes(DeviceId device) {
  const std::scoped_lock lock(pool().mutex);
  Index bytes = 0;
  for (const auto& queues : pool().idle) {
    if (queues->device().id() == device) bytes += queues->arena_bytes();
  }
  return bytes;
}

Memory allocate_making_room(const Device& device, Index bytes) {
  {
    const std::scoped_lock lock(pool().mutex);
    for (const auto& queues : pool().idle) {
      if (queues->device().id() == device.id()) queues->release_arena();
    }
  }
  log_debug(device.id().name(), " allocates ", format_bytes(bytes));
  const TraceSpan span("memory", "allocate");
  return device.allocate(bytes);
}

void release_large_arenas() {
  const std::scoped_lock lock(pool().mutex);
  for (const auto& queues : pool().idle) {
    if (queues->arena_bytes() > modest_arena_bytes(queues->device().id())) queues->release_arena();
  }
}

void release_idle_queues() {
  const std::scoped_lock lock(pool().mutex);
  for (const auto& queues : pool().idle) queues->release_arena();
  pool().made -= pool().idle.size();
  pool().idle.clear();
}

}  // namespace einfold
