// Watches a run from the calling thread: draws progress on a terminal, and asks whether to stop.
#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "contract/schedule/program.h"

namespace einfold {

class Progress {
 public:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds period{100};

  Progress(const Program& program, const std::function<bool()>& should_stop);
  explicit Progress(const std::function<bool()>& should_stop);  // for work that has no stages
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Cheap when called more often than once a period. Throws if the caller wants to stop.
  void tick(int stage, double fraction_of_stage);
  void tick(double fraction);

 private:
  bool is_time_to_draw();
  void draw(double fraction, const std::string& note);

  const Program* program_ = nullptr;
  const std::function<bool()>& should_stop_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_ + period;
  std::optional<std::pair<double, double>> origin_;  // the first fraction seen, and its time
  bool drawn_ = false;
};

}  // namespace einfold
