#include "run/workbench.h"

#include <algorithm>
#include <mutex>

#include "base/log.h"

namespace einfold {
namespace {

struct Pool {
  std::mutex mutex;
  std::vector<std::unique_ptr<Workbench>> idle;
  size_t made = 0;  // no fewer than are idle or leased
};

// Never destroyed: at exit the vendor's runtime may already be gone.
Pool& pool() {
  static auto* const instance = new Pool;
  return *instance;
}

}  // namespace

Workbench::Workbench(DeviceId id)
    : device_(id),
      queues_{Queue(device_), Queue(device_, "copies in"), Queue(device_, "copies out")},
      timelines_{Timeline(device_), Timeline(device_), Timeline(device_), Timeline(device_)},
      stager_in_(device_),
      stager_out_(device_),
      last_use_(device_) {}

std::byte* Workbench::reserve_arena(Index bytes, Index allowed) {
  if (arena_bytes_ < bytes || arena_bytes_ > allowed) {
    release_arena();
    if (bytes > 0) arena_ = allocate_making_room(device_, bytes);
    arena_bytes_ = bytes;
  }
  return arena_.get();
}

void Workbench::release_arena() {
  if (running_) last_use_.synchronize();
  running_ = false;
  arena_.reset();
  arena_bytes_ = 0;
}

void Workbench::begin(void* stream) {
  queue(QueueKind::compute).bind(stream);
  if (running_) last_use_.hold_back(queue(QueueKind::compute));
}

void Workbench::leave_running() {
  if (arena_bytes_ == 0) return;
  last_use_.record(queue(QueueKind::compute));
  running_ = true;
}

void Workbench::synchronize() {
  for (const Queue& each : queues_) each.synchronize();
  running_ = false;
}

void Workbench::reset_timelines() {
  for (Timeline& each : timelines_) each.reset();
}

void Workbench::abandon() {
  for (Timeline& each : timelines_) each.abandon();
}

void ReturnToPool::operator()(Workbench* bench) const {
  bench->queue(QueueKind::compute).bind(nullptr);
  const std::scoped_lock lock(pool().mutex);
  pool().idle.emplace_back(bench);  // for which there is room, so that it cannot throw
}

Lease lease_workbench(DeviceId device) {
  {
    const std::scoped_lock lock(pool().mutex);
    auto& idle = pool().idle;
    const auto found = std::find_if(idle.rbegin(), idle.rend(), [&](const auto& bench) {
      return bench->device().id() == device;
    });
    if (found != idle.rend()) {
      Lease lease(found->release());
      idle.erase(std::next(found).base());
      return lease;
    }
    idle.reserve(++pool().made);
  }
  return Lease(new Workbench(device));
}

Index kept_bytes(DeviceId device) {
  const std::scoped_lock lock(pool().mutex);
  Index bytes = 0;
  for (const auto& bench : pool().idle) {
    if (bench->device().id() == device) bytes += bench->arena_bytes();
  }
  return bytes;
}

Memory allocate_making_room(const Device& device, Index bytes) {
  {
    const std::scoped_lock lock(pool().mutex);
    for (const auto& bench : pool().idle) {
      if (bench->device().id() == device.id()) bench->release_arena();
    }
  }
  log_debug(device.id().name(), " allocates ", format_bytes(bytes));
  const TraceSpan span("memory", "allocate");
  return device.allocate(bytes);
}

void release_large_arenas() {
  const std::scoped_lock lock(pool().mutex);
  for (const auto& bench : pool().idle) {
    if (bench->arena_bytes() > modest_arena_bytes(bench->device().id())) bench->release_arena();
  }
}

void release_idle_workbenches() {
  const std::scoped_lock lock(pool().mutex);
  for (const auto& bench : pool().idle) bench->release_arena();
  pool().made -= pool().idle.size();
  pool().idle.clear();
}

}  // namespace einfold
