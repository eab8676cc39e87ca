#include "device/queue_span.h"

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "base/fork_safe_mutex.h"
#include "base/probe_table.h"
#include "base/text.h"
#include "base/trace_log.h"

namespace einfold {
namespace {

// With more spans than this under way in one queue, the host waits for the oldest.
constexpr size_t most_unread_spans = 128;

using Stamp = std::shared_ptr<void>;

Stamp make_stamp(const Device& device) {
  void* event = nullptr;
  device.check(device.table().probe->timed_event_create(device.id().ordinal, &event),
               "create an event");
  return {event, device.table().event_destroy};
}

// A timed event that its queue has reached, and the time of that on the host's clock.
struct Moment {
  Stamp stamp;
  double time;
};

struct UnreadSpan {
  const char* category;
  std::string name;
  Index bytes;
  Stamp begin;
  Stamp end;
};

// One queue's line in the trace.
struct QueueTrack {
  QueueTrack(const Device& owner, std::string title, Moment origin)
      : device(owner), name(std::move(title)), latest(std::move(origin)) {}

  // Each time is measured from the previous event, since vendors give single-precision intervals.
  // Errors are ignored here, because the call that used the device reports them.
  void read_oldest() {
    UnreadSpan span = std::move(unread.front());
    unread.pop_front();
    const auto between = device.table().probe->seconds_between;
    double gap = 0;
    double length = 0;
    if (device.table().event_synchronize(span.end.get()) != 0 ||
        between(latest.stamp.get(), span.begin.get(), &gap) != 0 ||
        between(span.begin.get(), span.end.get(), &length) != 0) {
      return;
    }
    const double begin = latest.time + gap;
    spare.push_back(std::move(span.begin));
    if (latest.stamp.use_count() == 1) spare.push_back(latest.stamp);  // not the device's origin
    latest = {span.end, begin + length};
    record_interval({span.category, span.name, name, begin, latest.time, span.bytes});
  }

  // Making and destroying events takes the driver longer than recording them.
  Stamp take_stamp() {
    if (spare.empty()) return make_stamp(device);
    Stamp stamp = std::move(spare.back());
    spare.pop_back();
    return stamp;
  }

  Device device;
  std::string name;
  Moment latest;
  std::deque<UnreadSpan> unread;
  std::vector<Stamp> spare;
  std::recursive_mutex mutex;  // keeps other threads' work from between two stamps
};

struct QueueTracks {
  std::mutex mutex;
  std::map<const void*, std::shared_ptr<QueueTrack>> by_queue;
  std::map<std::string, Moment> origins;  // one for each device, so that its queues agree
  std::map<std::string, int> namesakes;

  Moment origin_for(const Queue& queue) {
    const Device& device = queue.device();
    if (const auto found = origins.find(device.id().name()); found != origins.end()) {
      return found->second;
    }
    const Stamp stamp = make_stamp(device);
    device.check(device.table().event_record(stamp.get(), queue.handle()), "record an event");
    device.check(device.table().event_synchronize(stamp.get()), "finish its work");
    return origins[device.id().name()] = {stamp, clock_seconds()};
  }

  std::shared_ptr<QueueTrack> track_of(const Queue& queue) {
    const std::scoped_lock lock(mutex);
    const auto found = by_queue.find(queue.handle());
    if (found != by_queue.end() && found->second->device.id() == queue.device().id()) {
      return found->second;
    }
    std::string name = concat(queue.device().id().name(), " ", queue.role());
    if (const int count = ++namesakes[name]; count > 1) name += concat(" (", count, ")");
    const auto track = std::make_shared<QueueTrack>(queue.device(), name, origin_for(queue));
    return by_queue[queue.handle()] = track;
  }
};

constexpr auto queue_tracks = process_wide<QueueTracks>;

}  // namespace

struct QueueSpan::Timing {
  void* queue;
  std::shared_ptr<QueueTrack> track;
  std::unique_lock<std::recursive_mutex> lock;
  UnreadSpan span;
};

QueueSpan::QueueSpan(const Queue& queue, const char* category, std::string name, Index bytes) {
  const Device& device = queue.device();
  if (device.table().probe == nullptr) {
    on_host_.emplace(category, name, bytes);
    return;
  }
  if (is_profiled()) on_host_.emplace("launch", name);
  if (!is_tracing()) return;
  const std::shared_ptr<QueueTrack> track = queue_tracks().track_of(queue);
  timing_ = std::make_unique<Timing>(
      Timing{queue.handle(),
             track,
             std::unique_lock(track->mutex),
             {category, std::move(name), bytes, track->take_stamp(), track->take_stamp()}});
  if (track->unread.size() >= most_unread_spans) track->read_oldest();
  device.check(device.table().event_record(timing_->span.begin.get(), queue.handle()),
               "record an event");
}

QueueSpan::~QueueSpan() {
  if (!timing_) return;
  QueueTrack& track = *timing_->track;
  if (track.device.table().event_record(timing_->span.end.get(), timing_->queue) != 0) return;
  try {
    track.unread.push_back(std::move(timing_->span));
  } catch (const std::bad_alloc&) {
    return;  // The trace lacks one interval, and the work goes on.
  }
}

void record_queue_spans() {
  QueueTracks& all = queue_tracks();
  std::unique_lock lock(all.mutex);
  const auto tracks = std::exchange(all.by_queue, {});
  all.origins.clear();
  all.namesakes.clear();
  lock.unlock();
  for (const auto& [queue, track] : tracks) {
    const std::scoped_lock alone(track->mutex);
    while (!track->unread.empty()) track->read_oldest();
  }
}

}  // namespace einfold
