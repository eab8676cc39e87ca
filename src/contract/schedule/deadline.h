// The time after which compiling takes the first choices that fit, and its interruption.
#pragma once

#include "path/budget.h"

namespace einfold {

class Deadline {
 public:
  // By default the deadline never passes, and the Program then depends on no clock.
  explicit Deadline(std::function<bool()> should_stop = {}, double seconds = HUGE_VAL)
      : watch_(std::move(should_stop), 1, seconds_between_questions), seconds_(seconds) {}

  // Asks `should_stop` now and then, and throws EINFOLD_ERROR_INTERRUPTED if that says so.
  void poll() const { watch_.poll(); }

  // Polls too.
  bool has_passed() const { return watch_.poll() >= seconds_; }

 private:
  mutable Watch watch_;
  double seconds_;
};

}  // namespace einfold
