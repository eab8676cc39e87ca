#include "runtime/dispatcher.h"

#include <algorithm>

#include "einfold/error.hpp"
#include "runtime/progress.h"

namespace einfold::linalg {
namespace {

// How far the submitter may be ahead of a lane. It must be able to fill one device's lanes with a
// whole slab's work and go on to the next device.
constexpr Index most_pending = 2048;

}  // namespace

Access::Access(const Matrix& matrix, bool writes)
    : device(matrix.storage.device), file(matrix.storage.file), is_written(writes) {
  const Index size = size_of(matrix.dtype);
  Reach reach;
  reach.extend(matrix.rows, matrix.row_stride);
  reach.extend(matrix.columns, matrix.column_stride);
  reach.extend(matrix.members, matrix.member_stride);
  const Index origin = reinterpret_cast<std::intptr_t>(matrix.storage.memory) + matrix.offset;
  begin = origin + (reach.low * size);
  end = matrix.empty() ? begin : origin + ((reach.high + 1) * size);
  run = end - begin;
  const Matrix upright = matrix.is_row_major() ? matrix.t() : matrix;
  const bool has_gaps = upright.columns > 1 && upright.column_stride > upright.rows;
  if (matrix.members == 1 && upright.is_column_major() && has_gaps) {
    run = upright.rows * size;
    pitch = upright.column_stride * size;
  }
}

bool Access::conflicts_with(const Access& other) const {
  if (std::max(begin, other.begin) >= std::min(end, other.end)) return false;
  if (!(is_written || other.is_written) || device != other.device || file != other.file)
    return false;
  // Blocks of one matrix interleave. They are apart if their runs are, within the common pitch.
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
  for (Lane& lane : lanes_) {
    if (lane.thread.joinable()) lane.thread.join();
  }
  // A failure here is one that has been reported, or that the device's next use will report.
  for (Lane& lane : lanes_) {
    if (lane.completed < lane.submitted) lane.device.table().queue_synchronize(lane.queue.handle());
  }
}

int Dispatcher::add_lane(const Device& device, const Queue& queue, Timeline& timeline, int group) {
  timeline.reset();
  lanes_.push_back({device, queue, timeline, group});
  return count_of(lanes_) - 1;
}

// For each lane, the last task in conflict. A queue can wait for another of its group when the
// conflict is in their device's memory. Any other memory may be touched by the host itself.
std::vector<Dispatcher::Wait> Dispatcher::find_waits(Lane* own, std::span<const Access> accesses) {
  std::vector<Wait> waits;
  if (own != nullptr) own->follows.resize(lanes_.size());
  for (int index = 0; index < count_of(lanes_); ++index) {
    Lane& lane = lanes_[index];
    lane.completed = std::max(lane.completed, lane.issued - Timeline::ring_size);
    while (!lane.history.empty() && lane.history.front().first <= lane.completed) {
      lane.history.pop_front();
    }
    Index on_host = 0;
    Index in_queue = 0;
    for (const Access& access : accesses) {
      const bool by_event =
          own != nullptr && own->group == lane.group && access.device == lane.device.id();
      if (by_event && own == &lane) continue;
      Index& latest = by_event ? in_queue : on_host;
      const Index known = std::max(latest, by_event ? own->follows[index] : 0);
      for (auto old = lane.history.rbegin(); old != lane.history.rend() && old->first > known;
           ++old) {
        if (!old->second.conflicts_with(access)) continue;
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
    if (failure_) std::rethrow_exception(failure_);  // it came while the poll was unlocked
    if (closing_) throw Error(EINFOLD_ERROR_INTERRUPTED, "abandoned.");
    changed_.wait_for(lock, Progress::period);
  }
}

void Dispatcher::await(Lock& lock, const Wait& wait, const Queue* queue) {
  Lane& lane = lanes_[wait.lane];
  sleep_until(lock, [&] { return lane.issued >= wait.ticket; });
  if (lane.completed >= wait.ticket) return;
  lock.unlock();
  if (wait.on_host) {
    lane.timeline.wait_on_host(wait.ticket);
  } else {
    lane.timeline.hold_back(*queue, wait.ticket);
  }
  lock.lock();
  if (wait.on_host) lane.completed = std::max(lane.completed, wait.ticket);
}

void Dispatcher::issue(Lock& lock, Lane& lane, const Task& task) {
  for (const Wait& wait : task.waits) await(lock, wait, &lane.queue);
  lock.unlock();
  task.work(lane.queue);
  lane.timeline.signal(lane.queue);
  lock.lock();
  ++lane.issued;
  changed_.notify_all();
}

void Dispatcher::fail(std::exception_ptr failure) {
  const Lock lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  changed_.notify_all();
}

void Dispatcher::serve(Lane& lane) {
  try {
    Lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return closing_ || !lane.pending.empty(); });
      if (closing_ || failure_) return;
      const Task task = std::move(lane.pending.front());
      lane.pending.pop_front();
      issue(lock, lane, task);
    }
  } catch (...) {
    fail(std::current_exception());
  }
}

void Dispatcher::submit(int lane_index, std::span<const Access> accesses, bool blocks, Work work) {
  Lock lock(mutex_);
  Lane& lane = lanes_[lane_index];
  sleep_until(lock, [&] { return lane.submitted - lane.issued < most_pending; });
  Task task{find_waits(&lane, accesses), std::move(work)};
  const bool is_idle = lane.issued == lane.submitted++;
  for (const Access& access : accesses) lane.history.emplace_back(lane.submitted, access);
  const auto must_wait = [&](const Wait& wait) {
    return wait.on_host || lanes_[wait.lane].issued < wait.ticket;
  };
  if (is_idle && !blocks && std::ranges::none_of(task.waits, must_wait)) {
    return issue(lock, lane, task);
  }
  lane.pending.push_back(std::move(task));
  if (!lane.thread.joinable()) lane.thread = std::thread([this, &lane] { serve(lane); });
  changed_.notify_all();
}

void Dispatcher::wait_for(std::span<const Access> accesses) {
  Lock lock(mutex_);
  poll(lock);
  for (const Wait& wait : find_waits(nullptr, accesses)) await(lock, wait, nullptr);
}

void Dispatcher::wait_for_all() {
  Lock lock(mutex_);
  for (int lane = 0; lane < count_of(lanes_); ++lane) {
    await(lock, {lane, lanes_[lane].submitted, true}, nullptr);
  }
}

}  // namespace einfold::linalg
