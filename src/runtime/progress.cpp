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

Progress::Progress(const Program& program, const std::function<bool()>& should_stop)
    : program_(&program), should_stop_(should_stop) {}

Progress::Progress(const std::function<bool()>& should_stop) : should_stop_(should_stop) {}

Progress::~Progress() {
  if (drawn_) static_cast<void>(std::fputs(clear_line, stderr));
}

bool Progress::is_time_to_draw() {
  const Clock::time_point now = Clock::now();
  if (now < next_) return false;
  next_ = now + period;
  if (should_stop_ && should_stop_()) throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
  return now - start_ > quiet_time && isatty(STDERR_FILENO) != 0;
}

void Progress::tick(int stage, double fraction_of_stage) {
  if (!is_time_to_draw()) return;
  const auto& stages = program_->stages;
  double done = fraction_of_stage * stages[stage].cost.seconds;
  double total = 0;
  for (int i = 0; i < count_of(stages); ++i) {
    total += stages[i].cost.seconds;
    if (i < stage) done += stages[i].cost.seconds;
  }
  draw(done / total, concat("  stage ", stage + 1, " of ", stages.size()));
}

void Progress::tick(double fraction) {
  if (is_time_to_draw()) draw(fraction, "");
}

void Progress::draw(double fraction, const std::string& note) {
  const double elapsed = std::chrono::duration<double>(Clock::now() - start_).count();
  std::string bar(static_cast<size_t>(fraction * bar_width), '#');
  bar.resize(bar_width, '.');
  // A resumed run does not start at 0.
  const auto [first, then] = origin_.value_or(std::pair(fraction, elapsed));
  origin_ = {first, then};
  const double left = std::ceil((1 - fraction) * (elapsed - then) / (fraction - first));
  show(concat(clear_line, "einfold [", bar, "] ", static_cast<int>(100 * fraction), "%", note,
              fraction > first && left > 0 ? concat(", ", format_seconds(left), " left") : ""));
  drawn_ = true;
}

}  // namespace einfold
