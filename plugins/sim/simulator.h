// Simulated GPUs that compute real results on the CPU, and are as unforgiving as real ones may be.
// Work is deferred until the host waits for it, and then runs in a hostile order.
//
// The environment controls them:
//   EINFOLD_SIM_MEMORY  bytes on each device; 16 GiB by default. A list with commas gives the
//                       devices' own in turn, and its last entry holds for the rest
//   EINFOLD_SIM_SPEED   such a list of factors on the rates of arithmetic
//   EINFOLD_SIM_PEERS   0 if the devices cannot copy to each other
//   EINFOLD_SIM_SHARED  1 if their memory is also the host's
//   EINFOLD_SIM_AUTO    how many of them --devices auto finds, in place of real GPUs
//   EINFOLD_SIM_ORDER   the queues' priorities, such as 120, in the order of their creation in a
//                       QueueSet; by default they are shuffled at every wait
//   EINFOLD_SIM_FAIL    such as copy:3, to fail the third from now on of allocate, pin, copy,
//                       launch, create (a queue, event or kernel) or order (a record or a wait).
//                       svd:N and eigh:N make one not converge, and polar:N spoils a fast SVD
//                       silently
//   EINFOLD_SIM_REFUSE  such as query:eigh:1000,launch:getrf:500, to refuse a routine's workspace
//                       query or its launch, as a vendor may, above that many elements
//   EINFOLD_GPU_POSE    turing, for the rates of a card with slow float64
//   EINFOLD_SIM_LOCK    if it is set, pinning locks the pages, and so is subject to ulimit -l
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

#include "base/dtype.h"
#include "base/fork_safe_mutex.h"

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
  Index size_of(const void* memory) const {
    return sizes_.at(static_cast<const std::byte*>(memory));
  }
  bool contains(const void* begin, Index bytes) const;

  // Throws, naming `what`, unless the elements that `reach` spans from `origin` are in one of them.
  void require(const void* origin, const Reach& reach, DType dtype, std::string_view what) const;
  void require(const void* origin, Index bytes, std::string_view what) const {
    if (bytes > 0) require(origin, {0, bytes - 1}, DType::uint8, what);
  }

  Index total() const { return total_; }
  Index count() const { return std::ssize(sizes_); }

 private:
  std::map<const std::byte*, Index> sizes_;
  Index total_ = 0;
};

// All of it is guarded by `mutex`.
class Simulator {
 public:
  ForkSafeMutex mutex;
  Allocations pinned;
  std::array<Allocations, device_count> memories;

  Index handles = 0;  // queues, events and kernels

  // Real GPUs copy pageable memory too, but slowly. So it is a fault unless pinning has failed, on
  // a queue that still exists.
  bool has_refused_pinning = false;

  // The entry for `device` of a variable's list of numbers.
  static double setting(const char* name, int device, double absent);
  static Index capacity(int device);

  void* allocate_pinned(Index bytes);
  void release_pinned(void* memory);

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
