#include "runtime/dispatcher.h"

#include <algorithm>

#include "einfold/error.hpp"
#include "runtime/progress.h"
#include "runtime/task_group.h"

namespace einfold {
namespace {

// How far the submitter may be ahead of a feed. It must be able to fill one device's feeds with a
// whole slab's work and go on to the next device.
constexpr Index most_pending = 2048;

}  // namespace

Footprint Footprint::of(const Storage& storage, Span bytes, bool is_written) {
  // Two striped tensors may seem to overlap this way, which only costs a wait.
  const std::byte* origin =
      storage.stripes != nullptr ? storage.stripes->front().memory : storage.memory;
  const Index start = reinterpret_cast<std::intptr_t>(origin) + storage.file_offset;
  return {storage.device, storage.file, start + bytes.begin, start + bytes.end, bytes.size(), 0,
          is_written};
}

bool Footprint::conflicts_with(const Footprint& other) const {
  if (std::max(begin, other.begin) >= std::min(end, other.end)) return false;
  if (!(is_written || other.is_written) || device != other.device || file != other.file)
    return false;
  // Blocks of one matrix interleave. Two blocks are disjoint if their runs are, modulo the pitch.
  const Index period = std::max(pitch, other.pitch);
  if (period == 0 || (pitch != other.pitch && std::min(pitch, other.pitch) != 0)) return true;
  const Index shift = (((other.begin - begin) % period) + period) % period;
  return shift < run || shift + other.run > period;
}

Dispatcher::~Dispatcher() {
  {
    const Lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  for (Feed& feed : feeds_) {
    if (feed.thread.joinable()) feed.thread.join();
  }
  // The status is ignored: a failure was already reported, or the device's next use reports it.
  for (Feed& feed : feeds_) {
    if (feed.completed < feed.submitted) feed.device.table().queue_synchronize(feed.queue.handle());
  }
}

int Dispatcher::add_feed(const Device& device, const Queue& queue, Timeline& timeline, int group) {
  timeline.reset();
  feeds_.push_back({device, queue, timeline, group});
  return count_of(feeds_) - 1;
}

// Finds each feed's last conflicting task. A conflict in a device's memory, within a group, is
// ordered by an event. All other conflicts need a wait on the host, which may touch that memory.
std::vector<Dispatcher::Wait> Dispatcher::find_waits(Feed* own,
                                                     std::span<const Footprint> footprints) {
  std::vector<Wait> waits;
  if (own != nullptr) own->follows.resize(feeds_.size());
  for (int index = 0; index < count_of(feeds_); ++index) {
    Feed& feed = feeds_[index];
    feed.completed = std::max(feed.completed, feed.issued - Timeline::ring_size);
    while (!feed.history.empty() && feed.history.front().first <= feed.completed) {
      feed.history.pop_front();
    }
    Index on_host = 0;
    Index in_queue = 0;
    for (const Footprint& footprint : footprints) {
      const bool by_event =
          own != nullptr && own->group == feed.group && footprint.device == feed.device.id();
      if (by_event && own == &feed) continue;
      Index& latest = by_event ? in_queue : on_host;
      const Index known = std::max(latest, by_event ? own->follows[index] : 0);
      for (auto old = feed.history.rbegin(); old != feed.history.rend() && old->first > known;
           ++old) {
        if (!old->second.conflicts_with(footprint)) continue;
        latest = old->first;
        break;
      }
    }
    if (on_host > 0) waits.push_back({index, on_host, true});
    if (in_queue > on_host) {
      waits.push_back({index, in_queue, false});
      own->follows[index] = in_queue;
    }
  }
  return waits;
}

void Dispatcher::poll(Lock& lock) {
  if (failure_) std::rethrow_exception(failure_);
  if (std::this_thread::get_id() != submitter_) return;
  lock.unlock();
  tick_();
  lock.lock();
}

void Dispatcher::sleep_until(Lock& lock, const std::function<bool()>& is_ready) {
  for (poll(lock); !is_ready(); poll(lock)) {
    if (failure_) std::rethrow_exception(failure_);  // set while poll() had released the lock
    if (closing_) throw Error(EINFOLD_ERROR_INTERRUPTED, "abandoned.");
    changed_.wait_for(lock, Progress::period);
  }
}

void Dispatcher::await(Lock& lock, const Wait& wait, const Queue* queue) {
  Feed& feed = feeds_[wait.feed];
  sleep_until(lock, [&] { return feed.issued >= wait.ticket; });
  if (feed.completed >= wait.ticket) return;
  lock.unlock();
  if (wait.on_host) {
    feed.timeline.wait_on_host(wait.ticket);
  } else {
    feed.timeline.hold_back(*queue, wait.ticket);
  }
  lock.lock();
  if (wait.on_host) feed.completed = std::max(feed.completed, wait.ticket);
}

void Dispatcher::issue(Lock& lock, Feed& feed, const Task& task) {
  for (const Wait& wait : task.waits) await(lock, wait, &feed.queue);
  lock.unlock();
  task.work(feed.queue);
  feed.timeline.signal(feed.queue);
  lock.lock();
  ++feed.issued;
  changed_.notify_all();
}

void Dispatcher::fail(std::exception_ptr failure) {
  const Lock lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  changed_.notify_all();
}

void Dispatcher::serve(Feed& feed) {
  try {
    Lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return closing_ || !feed.pending.empty(); });
      if (closing_ || failure_) return;
      const Task task = std::move(feed.pending.front());
      feed.pending.pop_front();
      issue(lock, feed, task);
    }
  } catch (...) {
    fail(std::current_exception());
  }
}

void Dispatcher::submit(int feed_index, std::span<const Footprint> footprints, bool blocks,
                        Work work) {
  Lock lock(mutex_);
  Feed& feed = feeds_[feed_index];
  sleep_until(lock, [&] { return feed.submitted - feed.issued < most_pending; });
  Task task{find_waits(&feed, footprints), std::move(work)};
  const bool is_idle = feed.issued == feed.submitted++;
  for (const Footprint& footprint : footprints)
    feed.history.emplace_back(feed.submitted, footprint);
  const auto must_wait = [&](const Wait& wait) {
    return wait.on_host || feeds_[wait.feed].issued < wait.ticket;
  };
  if (is_idle && !blocks && std::ranges::none_of(task.waits, must_wait)) {
    return issue(lock, feed, task);
  }
  feed.pending.push_back(std::move(task));
  if (!feed.thread.joinable()) feed.thread = start_thread([this, &feed] { serve(feed); });
  changed_.notify_all();
}

void Dispatcher::wait_for(std::span<const Footprint> footprints) {
  Lock lock(mutex_);
  poll(lock);
  for (const Wait& wait : find_waits(nullptr, footprints)) await(lock, wait, nullptr);
}

void Dispatcher::wait_for_all() {
  Lock lock(mutex_);
  for (int feed = 0; feed < count_of(feeds_); ++feed) {
    await(lock, {feed, feeds_[feed].submitted, true}, nullptr);
  }
}

}  // namespace einfold
