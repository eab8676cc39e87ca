// Simulated GPUs that compute real results on the CPU, and are as unforgiving as real ones may be.
// Work is deferred until the host waits for it, and then runs in a hostile order.
//
// The environment controls them:
//   EINFOLD_SIM_MEMORY  bytes on each device; 16 GiB by default
//   EINFOLD_SIM_ORDER   the queues' priorities, such as 120, in the order of their creation on a
//                       workbench; by default they are shuffled at every wait
//   EINFOLD_SIM_FAIL    such as copy:3, to fail the third allocate, pin, copy or launch from now
//   on.
//                       svd:N and eigh:N make one not converge, and polar:N spoils a fast SVD
//                       silently
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <vector>

#include "base/sizes.h"

namespace einfold::sim {

inline constexpr int device_count = 64;

// A place in a queue: it is reached when that many of the queue's tasks are done.
struct Queue;
struct Mark {
  std::shared_ptr<Queue> queue{};
  Index tasks = 0;
};

struct Task {
  Mark after{};
  std::function<void()> work{};
};

struct Queue {
  int device = 0;
  int rank = 0;  // its position in EINFOLD_SIM_ORDER
  std::deque<Task> pending{};
  Index done = 0;

  Index issued() const { return done + static_cast<Index>(pending.size()); }
};

// Allocations by address, to check that a range lies inside one.
class Allocations {
 public:
  void* allocate(Index bytes);
  void release(void* memory);
  bool adopt(void* memory, Index bytes);  // another's memory, unless it is here already
  void forget(void* memory);
  bool contains(const void* begin, Index bytes) const;
  Index total() const { return total_; }

 private:
  std::map<const std::byte*, Index> sizes_;
  Index total_ = 0;
};

// All of it is guarded by `mutex`.
class Simulator {
 public:
  std::mutex mutex;
  Allocations pinned;
  std::array<Allocations, device_count> memories;

  static Index capacity();

  std::shared_ptr<Queue> create_queue(int device);

  // Runs work on the mark's device until the mark is reached, and no further.
  void run_until(const Mark& mark);

  bool is_due(std::string_view action);
  void fail_if_due(std::string_view action);

 private:
  std::array<std::vector<std::weak_ptr<Queue>>, device_count> queues_;
  std::array<int, device_count> created_{};
  std::minstd_rand random_{1};  // a fixed seed makes failures repeatable
  std::string fault_;
  Index calls_ = 0;
};

}  // namespace einfold::sim
