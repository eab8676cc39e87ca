#include "run/monitor.h"

#include <unistd.h>

#include <cmath>
#include <cstdio>

#include "base/errors.h"

namespace einfold {
namespace {

constexpr double quiet_seconds = 1;
constexpr int bar_width = 24;
constexpr const char* clear_line = "\r\033[K";

void show(const std::string& text) { static_cast<void>(std::fputs(text.c_str(), stderr)); }

}  // namespace

Monitor::Monitor(const Program& program, const std::function<bool()>& should_stop)
    : program_(program), should_stop_(should_stop) {}

Monitor::~Monitor() {
  if (drawn_) static_cast<void>(std::fputs(clear_line, stderr));
}

void Monitor::tick(int stage, double fraction_of_stage) {
  const Clock::time_point now = Clock::now();
  if (now < next_) return;
  next_ = now + period;
  if (should_stop_ && should_stop_()) throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
  const double elapsed = std::chrono::duration<double>(now - start_).count();
  if (elapsed > quiet_seconds && isatty(STDERR_FILENO) != 0)
    draw(stage, fraction_of_stage, elapsed);
}

void Monitor::draw(int stage, double fraction_of_stage, double elapsed) {
  double done = fraction_of_stage * program_.stages[stage].cost.seconds;
  double total = 0;
  for (int i = 0; i < count_of(program_.stages); ++i) {
    total += program_.stages[i].cost.seconds;
    if (i < stage) done += program_.stages[i].cost.seconds;
  }
  const double fraction = done / total;
  std::string bar(static_cast<size_t>(fraction * bar_width), '#');
  bar.resize(bar_width, '.');
  // A resumed run does not start at 0.
  const auto [first, then] = origin_.value_or(std::pair(fraction, elapsed));
  origin_ = {first, then};
  const double left = std::ceil((1 - fraction) * (elapsed - then) / (fraction - first));
  show(concat(clear_line, "einfold [", bar, "] ", static_cast<int>(100 * fraction), "%  stage ",
              stage + 1, " of ", program_.stages.size(),
              fraction > first && left > 0 ? concat(", ", format_seconds(left), " left") : ""));
  drawn_ = true;
}

}  // namespace einfold
