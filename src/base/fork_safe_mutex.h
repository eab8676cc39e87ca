// A mutex for state of the whole process. fork() waits until it is free, so that the child does not
// inherit it from a thread that the child lacks.
#pragma once

#include <mutex>

namespace einfold {

// It must never be destroyed, and its holder must not wait for Python's lock.
class ForkSafeMutex : public std::mutex {
 public:
  // The child calls `in_child` with the mutex held, to drop what the lost threads were doing.
  explicit ForkSafeMutex(void (*in_child)() = nullptr);

  // A plug-in has a list of its own. Threads take its mutexes last, so fork() must too. This puts
  // the caller's list before those that exist already.
  static void lock_first_at_fork();

 private:
  static void lock_all();
  static void unlock_all(bool is_child);

  void (*in_child_)();
  ForkSafeMutex* next_;
};

// The process's one State. It is never destroyed: other threads may outlive main, and at exit the
// plug-ins and the vendors' runtimes may already be gone.
template <class State>
State& process_wide() {
  static auto* const instance = new State;
  return *instance;
}

}  // namespace einfold
