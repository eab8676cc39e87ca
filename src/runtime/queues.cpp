#include "runtime/queues.h"

#include <algorithm>

#include "base/fork_safe_mutex.h"

namespace einfold {
namespace {

struct IdleQueues {
  ForkSafeMutex mutex;
  std::vector<std::unique_ptr<QueueSet>> sets;
  size_t made = 0;  // at least the number of sets that are idle or leased
};

constexpr auto idle_queues = process_wide<IdleQueues>;

}  // namespace

QueueSet::QueueSet(DeviceId id)
    : device_(id),
      queues_{Queue(device_), Queue(device_, "copies in"), Queue(device_, "copies out")},
      timelines_{Timeline(device_), Timeline(device_), Timeline(device_), Timeline(device_)},
      stagers_{Stager(device_), Stager(device_)} {}

void QueueSet::synchronize() const {
  for (const Queue& each : queues_) each.synchronize();
}

void QueueSet::drain() const noexcept {
  for (const Queue& each : queues_) device_.table().queue_synchronize(each.handle());
}

Index QueueSet::used_staging_bytes() const {
  return stagers_[0].used_bytes() + stagers_[1].used_bytes();
}

void QueueSet::reset_timelines() {
  for (Timeline& each : timelines_) each.reset();
}

void QueueSet::abandon() {
  for (Timeline& each : timelines_) each.abandon();
}

void ReturnQueues::operator()(QueueSet* queues) const {
  queues->bind(nullptr);
  const std::scoped_lock lock(idle_queues().mutex);
  idle_queues().sets.emplace_back(queues);  // cannot throw: lease_queues() reserved the room
}

QueueLease lease_queues(DeviceId device) {
  {
    auto& [mutex, sets, made] = idle_queues();
    const std::scoped_lock lock(mutex);
    const auto found = std::find_if(sets.rbegin(), sets.rend(), [&](const auto& queues) {
      return queues->device().id() == device;
    });
    if (found != sets.rend()) {
      QueueLease lease(found->release());
      sets.erase(std::next(found).base());
      return lease;
    }
    sets.reserve(++made);
  }
  return QueueLease(new QueueSet(device));
}

void release_idle_queues() {
  auto& [mutex, sets, made] = idle_queues();
  const std::scoped_lock lock(mutex);
  made -= sets.size();
  sets.clear();
}

void await_stream(std::span<const Storage> storages, void* stream) {
  void* const default_stream = reinterpret_cast<void*>(1);  // NOLINT(performance-no-int-to-ptr)
  std::vector<DeviceId> awaited;
  for (const Storage& storage : storages) {
    const DeviceId gpu = storage.where();
    if (!gpu.is_gpu() || gpu.ordinal == DeviceId::several || std::ranges::count(awaited, gpu) > 0)
      continue;
    const QueueLease queues = lease_queues(gpu);
    queues->bind(awaited.empty() && stream != nullptr ? stream : default_stream);
    queues->queue(QueueKind::compute).synchronize();
    awaited.push_back(gpu);
  }
}

}  // namespace einfold
