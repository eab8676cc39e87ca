// Watches a run from the calling thread: draws progress on a terminal, and asks whether to stop.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

namespace einfold {

class Progress {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds period{100};

  explicit Progress(const std::function<bool()>& should_stop) : should_stop_(should_stop) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Cheap when called more often than once a period. Throws if the caller wants to stop.
  void tick(double fraction, int stage = 0, int stages = 0);

 private:
  const std::function<bool()>& should_stop_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_ + period;
  std::optional<std::pair<double, double>> origin_;  // the first fraction drawn, and its time
};

}  // namespace einfold
