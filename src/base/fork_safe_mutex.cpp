#include "base/fork_safe_mutex.h"

#include <pthread.h>

namespace einfold {
namespace {

std::mutex registry_mutex;
ForkSafeMutex* first_mutex = nullptr;
thread_local int open_handlers = 0;

}  // namespace

void ForkSafeMutex::lock_first_at_fork() {
  pthread_atfork(
      [] {
        if (open_handlers++ == 0) lock_all();
      },
      [] {
        if (--open_handlers == 0) unlock_all(false);
      },
      [] {
        if (--open_handlers == 0) unlock_all(true);
      });
}

ForkSafeMutex::ForkSafeMutex(void (*in_child)()) : in_child_(in_child) {
  [[maybe_unused]] static const bool is_registered = (lock_first_at_fork(), true);
  const std::scoped_lock lock(registry_mutex);
  next_ = first_mutex;
  first_mutex = this;
}

// Threads nest these mutexes in any order, so this waits for one only while it holds no other.
void ForkSafeMutex::lock_all() {
  for (ForkSafeMutex* awaited = nullptr;; awaited->lock()) {
    registry_mutex.lock();
    ForkSafeMutex* busy = first_mutex;
    while (busy != nullptr && (busy == awaited || busy->try_lock())) busy = busy->next_;
    if (busy == nullptr) return;
    for (ForkSafeMutex* held = first_mutex; held != busy; held = held->next_) {
      if (held != awaited) held->unlock();
    }
    if (awaited != nullptr) awaited->unlock();
    registry_mutex.unlock();
    awaited = busy;
  }
}

void ForkSafeMutex::unlock_all(bool is_child) {
  for (ForkSafeMutex* held = first_mutex; held != nullptr; held = held->next_) {
    if (is_child && held->in_child_ != nullptr) held->in_child_();
    held->unlock();
  }
  registry_mutex.unlock();
}

}  // namespace einfold
