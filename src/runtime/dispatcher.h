// Runs tasks on the devices' queues, in an order that their reads and writes allow.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <span>
#include <thread>

#include "base/span.h"
#include "runtime/timeline.h"
#include "store/storage.h"

namespace einfold {

// The bytes that a task touches: runs of `run` bytes, `pitch` apart, within [begin, end).
struct Footprint {
  static Footprint of(const Storage& storage, Span bytes, bool is_written);
  bool conflicts_with(const Footprint& other) const;

  DeviceId device;
  const File* file;
  Index begin, end;
  Index run;
  Index pitch = 0;  // 0 for a single run
  bool is_written;
};

using Work = std::function<void(const Queue&)>;

// Only one thread may submit. A feed is a device queue plus a thread, which issues the tasks that
// would stall the submitter: blocking tasks, and tasks whose dependencies need a wait on the host.
class Dispatcher {
 public:
  // The submitting thread calls `tick` often, also while waiting. `tick` throws to stop the run.
  explicit Dispatcher(std::function<void()> tick) : tick_(std::move(tick)) {}
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;

  // Drops the tasks that have not started, and waits for the others.
  ~Dispatcher();

  // Add all feeds before the first task. Feeds of one `group` can wait for each other's events.
  int add_feed(const Device& device, const Queue& queue, Timeline& timeline, int group);

  // These rethrow the failure of any earlier task.
  void submit(int feed, std::span<const Footprint> footprints, bool blocks, Work work);
  void wait_for(std::span<const Footprint> footprints);
  void wait_for_all();

 private:
  using Lock = std::unique_lock<std::mutex>;

  // Tickets number a feed's tasks from 1.
  struct Wait {
    int feed;
    Index ticket;
    bool on_host;
  };
  struct Task {
    std::vector<Wait> waits;
    Work work;
  };
  struct Feed {
    Device device;
    const Queue& queue;
    Timeline& timeline;
    int group;
    Index submitted = 0;
    Index issued = 0;
    Index completed = 0;
    std::vector<Index> follows{};  // for each feed, the ticket that this queue last waited for
    std::deque<std::pair<Index, Footprint>> history{};
    std::deque<Task> pending{};
    std::thread thread{};
  };

  std::vector<Wait> find_waits(Feed* own, std::span<const Footprint> footprints);
  void await(Lock& lock, const Wait& wait, const Queue* queue);
  void fail(std::exception_ptr failure);
  void issue(Lock& lock, Feed& feed, const Task& task);
  void serve(Feed& feed);
  void sleep_until(Lock& lock, const std::function<bool()>& is_ready);
  void poll(Lock& lock);

  std::function<void()> tick_;
  std::thread::id submitter_ = std::this_thread::get_id();
  std::deque<Feed> feeds_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::exception_ptr failure_;
  bool closing_ = false;
};

}  // namespace einfold
