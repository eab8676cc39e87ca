// Numbers one queue's work with tickets, which other threads can wait for through a ring of events.
#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

#include "device/device.h"

namespace einfold {

class Timeline {
 public:
  // A ticket is complete once this many more have been issued.
  static constexpr Index ring_size = 64;

  explicit Timeline(const Device& device) : device_(device) {}

  // Starts again at ticket 1. No other thread may be using the timeline.
  void reset();

  // Issues the next ticket, which completes with the work that is in `queue` now.
  void signal(const Queue& queue);

  // Both first wait for the ticket to be issued, and return false if the run is abandoned instead.
  bool hold_back(const Queue& queue, Index ticket);
  bool wait_on_host(Index ticket);

  void abandon();

 private:
  bool wait_until_issued(std::unique_lock<std::mutex>& lock, Index ticket);

  Device device_;
  std::vector<Event> ring_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Index issued_ = 0;
  Index retired_ = 0;  // tickets up to here are complete, and their events are reused
  bool abandoned_ = false;
};

}  // namespace einfold
