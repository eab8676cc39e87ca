#include "runtime/progress.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>

#include "base/errors.h"

namespace einfold {
namespace {

constexpr std::chrono::seconds quiet_time{1};
constexpr int bar_width = 24;
constexpr const char* clear_line = "\r\033[K";

void show(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

}  // namespace

Progress::~Progress() {
  if (origin_) static_cast<void>(std::fputs(clear_line, stderr));
}

void Progress::tick(double fraction, int stage, int stages) {
  const Clock::time_point now = Clock::now();
  if (now < next_) return;
  next_ = now + period;
  check_stop(should_stop_);
  if (now - start_ <= quiet_time || isatty(STDERR_FILENO) == 0) return;
  const double elapsed = std::chrono::duration<double>(Clock::now() - start_).count();
  std::string bar(static_cast<size_t>(fraction * bar_width), '#');
  bar.resize(bar_width, '.');
  // A resumed run does not start at 0.
  const auto [first, then] = origin_.value_or(std::pair(fraction, elapsed));
  origin_ = {first, then};
  const double left = std::ceil((1 - fraction) * (elapsed - then) / (fraction - first));
  show(concat(clear_line, "einfold [", bar, "] ", static_cast<int>(100 * fraction), "%",
              stages > 0 ? concat("  stage ", stage + 1, " of ", stages) : "",
              fraction > first && left > 0 ? concat(", ", format_seconds(left), " left") : ""));
}

}  // namespace einfold
