#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

namespace einfold {
namespace {

// Waking a sleeping thread takes about this long, so a shorter gap is cheaper to spin through.
constexpr std::chrono::microseconds spin_time{100};

template <class Done>
bool spin_until(const Done& done) {
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

struct TaskLoop {
  Index tasks;
  int workers;
  TaskFunction function;
  const void* context;
  std::atomic<Index> next{0};
  std::atomic<int> helpers{0};
  int workers_joined = 1;
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  void work(int worker) {
    try {
      for (Index task = next++; task < tasks; task = next++) function(context, task, worker);
    } catch (...) {
      next = tasks;
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

class ThreadPool {
 public:
  void run(TaskLoop& loop) {
    {
      const std::scoped_lock lock(mutex_);
      grow(loop.workers - 1);
      open_.push_back(&loop);
      open_count_ = count_of(open_);
    }
    wake_.notify_all();
    loop.work(0);
    {
      const std::scoped_lock lock(mutex_);
      close(loop);
    }
    const auto alone = [&] { return loop.helpers == 0; };
    if (spin_until(alone)) return;
    std::unique_lock lock(mutex_);
    left_.wait(lock, alone);
  }

 private:
  void close(TaskLoop& loop) {
    std::erase(open_, &loop);
    open_count_ = count_of(open_);
  }

  void grow(int wanted) {
    try {
      for (; threads_ < wanted; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      return;  // At the system's limit on threads, those that exist do the work.
    }
  }

  [[noreturn]] void serve() {
    for (;;) {
      spin_until([&] { return open_count_ > 0; });
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return !open_.empty(); });
      TaskLoop& loop = **std::ranges::min_element(open_, {}, &TaskLoop::workers_joined);
      const int worker = loop.workers_joined++;
      if (loop.workers_joined == loop.workers) close(loop);
      ++loop.helpers;
      lock.unlock();
      loop.work(worker);
      lock.lock();
      close(loop);
      --loop.helpers;
      left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable left_;
  std::vector<TaskLoop*> open_;
  std::atomic<int> open_count_{0};
  int threads_ = 0;
};

// Never destroyed, since its threads outlive main. A forked child gets a new pool.
ThreadPool& pool() {
  static ThreadPool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new ThreadPool; });
    return new ThreadPool;
  }();
  return *current;
}

}  // namespace

int available_threads() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void run_tasks(Index tasks, int threads, TaskFunction function, const void* context) {
  TaskLoop loop{tasks, static_cast<int>(std::min<Index>(tasks, threads)), function, context};
  pool().run(loop);
  if (loop.error) std::rethrow_exception(loop.error);
}

}  // namespace einfold
