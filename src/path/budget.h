// Limits on a search's effort, by the clock or by a count of work, and its interruption.
#pragma once

#include <atomic>
#include <chrono>
#include <cmath>
#include <functional>
#include <thread>

#include "base/sizes.h"

namespace einfold {

// The unit of work is one attempted rotation. One core of an AMD EPYC (Zen 4) does about this many
// in a second.
inline constexpr double work_per_second = 2e7;

// How often `should_stop` is called.
inline constexpr double seconds_between_questions = 0.1;

// One search's clock and threads.
class Watch {
 public:
  Watch(std::function<bool()> should_stop, int threads, double first_question = 0);

  int threads() const { return threads_; }

  // The seconds since construction. Throws, on any thread, once the search has been interrupted.
  double poll();

  // Calls body(task) for all tasks in parallel, and keeps polling until the last has ended.
  void run(int tasks, const std::function<void(int)>& body);

  // A task of run() that polls after this many seconds is abandoned there. Budgets end a search on
  // time unless one pass over a tree is slow, as it is when tensors have thousands of labels.
  void abandon_tasks_at(double seconds) { deadline_ = seconds; }

 private:
  std::function<bool()> should_stop_;
  int threads_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double next_question_;
  double deadline_ = HUGE_VAL;
  bool in_tasks_ = false;
  std::atomic<bool> interrupted_{false};
};

// A limit on work and a limit on time. The search ends when either is reached.
struct Effort {
  double work = HUGE_VAL;
  double seconds = HUGE_VAL;

  double expected_work() const { return std::fmin(work, seconds * work_per_second); }
  Effort operator*(double share) const { return {work * share, seconds * share}; }
};

// An effort being spent by one thread, from the moment of construction.
class Budget {
 public:
  Budget(Watch& watch, Effort effort) : watch_(watch), effort_(effort), start_(watch.poll()) {}

  // A share of what is left of `whole`, which is charged too.
  Budget(Budget& whole, double share) : Budget(whole.watch_, whole.left() * share) {
    whole_ = &whole;
  }

  void spend(double work);

  // Charges for passing over this many labels or pins in lists.
  void spend_visits(size_t visits) { spend(static_cast<double>(visits) / visits_per_work); }

  // From 0 to 1.
  double progress() const;
  bool exhausted() const { return progress() >= 1; }

  Effort left();
  Watch& watch() const { return watch_; }

 private:
  static constexpr double visits_per_work = 8;

  Watch& watch_;
  Budget* whole_ = nullptr;
  Effort effort_;
  double start_;
  double work_ = 0;
  double seconds_ = 0;
  double next_poll_ = 0;
};

}  // namespace einfold
