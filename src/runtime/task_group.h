// The worker threads of a call. User callbacks, such as a store's, run on the thread that calls
// wait(), since a language's runtime or a library may insist on that thread.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace einfold {

// Throws a BudgetError if the process's limits leave no room for the thread.
std::thread start_thread(std::function<void()> body);

class TaskGroup {
 public:
  // `abandon` tells the tasks to end early. Any thread may call it, and more than once.
  explicit TaskGroup(std::function<void()> abandon) : abandon_(std::move(abandon)) {}
  TaskGroup(const TaskGroup&) = delete;
  TaskGroup& operator=(const TaskGroup&) = delete;
  // Abandons the tasks that are left, and joins them.
  ~TaskGroup();

  void start(std::function<void()> task);
  // Returns when all tasks have ended, and throws the first failure. It calls `tick` often.
  void wait(const std::function<void()>& tick);

  // Runs `work` on the thread that called einfold, and waits for it.
  static void on_calling_thread(const std::function<void()>& work);

 private:
  std::function<void()> abandon_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::packaged_task<void()>> requests_;
  size_t ended_ = 0;
  bool is_closed_ = false;
  std::exception_ptr failure_;
};

}  // namespace einfold
