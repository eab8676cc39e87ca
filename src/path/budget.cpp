#include "path/budget.h"

#include <algorithm>

#include "base/errors.h"
#include "base/parallel.h"

namespace einfold {
namespace {

constexpr double work_between_polls = 4000;
constexpr std::chrono::microseconds idle_nap{200};

struct Abandoned : std::exception {};

double share_used(double used, double limit) { return used >= limit ? 1 : used / limit; }

}  // namespace

Watch::Watch(std::function<bool()> should_stop, int threads, double first_question)
    : should_stop_(std::move(should_stop)),
      threads_(std::max(threads, 1)),
      next_question_(first_question) {}

double Watch::poll() {
  const double now =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  if (should_stop_ && std::this_thread::get_id() == caller_ && now >= next_question_) {
    next_question_ = now + seconds_between_questions;
    if (should_stop_()) interrupted_ = true;
  }
  if (interrupted_) throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
  if (in_tasks_ && now > deadline_) throw Abandoned();
  return now;
}

void Watch::run(int tasks, const std::function<void(int)>& body) {
  std::atomic<int> next{0};
  std::atomic<int> done{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  in_tasks_ = true;
  parallel_for(std::min(tasks, threads_), threads_, [&](Index /*task*/, int worker) {
    try {
      for (int task = next++; task < tasks; task = next++, ++done) body(task);
      for (; worker == 0 && done < tasks; poll()) std::this_thread::sleep_for(idle_nap);
    } catch (const Abandoned&) {
      return;
    } catch (...) {
      // The other threads now stop as if interrupted, which must not hide the first reason.
      if (!failed.exchange(true)) failure = std::current_exception();
      interrupted_ = true;
    }
  });
  in_tasks_ = false;
  if (failure) std::rethrow_exception(failure);
}

void Budget::spend(double work) {
  if (whole_ != nullptr) whole_->spend(work);
  work_ += work;
  if (work_ < next_poll_) return;
  next_poll_ = work_ + work_between_polls;
  seconds_ = watch_.poll() - start_;
}

double Budget::progress() const {
  return std::max(share_used(work_, effort_.work), share_used(seconds_, effort_.seconds));
}

Effort Budget::left() {
  seconds_ = watch_.poll() - start_;
  return {std::max(effort_.work - work_, 0.0), std::max(effort_.seconds - seconds_, 0.0)};
}

}  // namespace einfold
