#include "runtime/task_group.h"

#include <system_error>

#include "einfold/error.hpp"
#include "runtime/progress.h"

namespace einfold {
namespace {

thread_local TaskGroup* own_task_group = nullptr;

}  // namespace

std::thread start_thread(std::function<void()> body) {
  constexpr std::int64_t usual_stack_bytes = std::int64_t{8} << 20;
  try {
    return std::thread(std::move(body));
  } catch (const std::system_error&) {
    throw BudgetError(
        "a thread could not be started. Raise `ulimit -v`, `ulimit -d` or `ulimit -u`, or use a "
        "smaller --host-memory.",
        usual_stack_bytes, 0);
  }
}

TaskGroup::~TaskGroup() {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  requests_.clear();  // wakes the requesting tasks with broken_promise, which is dropped
  const bool is_unfinished = ended_ < threads_.size();
  lock.unlock();
  if (is_unfinished) abandon_();
  for (std::thread& thread : threads_) thread.join();
}

void TaskGroup::start(std::function<void()> task) {
  threads_.reserve(threads_.size() + 1);  // a running thread must not be dropped
  threads_.push_back(start_thread([this, task = std::move(task)] {
    own_task_group = this;
    std::exception_ptr failure;
    try {
      task();
    } catch (...) {
      failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = std::move(failure);
    failure = nullptr;
    ++ended_;
    changed_.notify_all();
  }));
}

void TaskGroup::wait(const std::function<void()>& tick) {
  for (bool is_over = false; !is_over; tick()) {
    std::unique_lock lock(mutex_);
    const auto all_ended = [&] { return ended_ == threads_.size(); };
    changed_.wait_for(lock, Progress::period,
                      [&] { return failure_ || all_ended() || !requests_.empty(); });
    if (failure_) std::rethrow_exception(failure_);
    is_over = all_ended();
    if (requests_.empty()) continue;
    std::packaged_task<void()> request = std::move(requests_.front());
    requests_.pop_front();
    lock.unlock();
    request();
  }
}

void TaskGroup::on_calling_thread(const std::function<void()>& work) {
  TaskGroup* group = own_task_group;
  if (group == nullptr) return work();
  std::unique_lock lock(group->mutex_);
  if (group->is_closed_) throw Error(EINFOLD_ERROR_INTERRUPTED, "abandoned.");
  // The waiting thread may be a task of another group.
  std::future<void> done =
      group->requests_.emplace_back([&work] { on_calling_thread(work); }).get_future();
  group->changed_.notify_all();
  lock.unlock();
  done.get();
}

}  // namespace einfold
