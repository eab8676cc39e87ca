#include "runtime/timeline.h"

namespace einfold {

void Timeline::reset() {
  issued_ = retired_ = 0;
  abandoned_ = false;
}

void Timeline::signal(const Queue& queue) {
  while (count_of(ring_) < ring_size) ring_.emplace_back(device_);
  const Event& event = ring_[(issued_ + 1) % ring_size];
  if (issued_ >= ring_size) event.synchronize();
  {
    const std::scoped_lock lock(mutex_);
    retired_ = issued_ + 1 - ring_size;
    event.record(queue);
    ++issued_;
  }
  changed_.notify_all();
}

bool Timeline::wait_until_issued(std::unique_lock<std::mutex>& lock, Index ticket) {
  changed_.wait(lock, [&] { return abandoned_ || issued_ >= ticket; });
  return !abandoned_;
}

bool Timeline::hold_back(const Queue& queue, Index ticket) {
  std::unique_lock lock(mutex_);
  if (!wait_until_issued(lock, ticket)) return false;
  if (ticket > retired_) ring_[ticket % ring_size].hold_back(queue);
  return true;
}

bool Timeline::wait_on_host(Index ticket) {
  std::unique_lock lock(mutex_);
  if (!wait_until_issued(lock, ticket)) return false;
  if (ticket <= retired_) return true;
  // If the event is reused meanwhile, this waits for later work that is already issued.
  lock.unlock();
  ring_[ticket % ring_size].synchronize();
  return true;
}

void Timeline::abandon() {
  {
    const std::scoped_lock lock(mutex_);
    abandoned_ = true;
  }
  changed_.notify_all();
}

}  // namespace einfold
