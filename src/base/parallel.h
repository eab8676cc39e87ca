// A parallel loop on the process's one pool of threads.
#pragma once

#include "base/sizes.h"

namespace einfold {

// The CPUs in this process's affinity mask.
int available_threads();

using TaskFunction = void (*)(const void* context, Index task, int worker);
void run_tasks(Index tasks, int threads, TaskFunction function, const void* context);

// Calls body(task, worker) for every task, on the caller and up to threads - 1 others. No two
// calls at once have the same worker, which is below `threads`. Several threads may loop at once.
// The first exception ends the loop and reaches the caller.
template <class Body>
void parallel_for(Index tasks, int threads, const Body& body) {
  if (threads <= 1 || tasks <= 1) {
    for (Index task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  const auto call = [](const void* context, Index task, int worker) {
    (*static_cast<const Body*>(context))(task, worker);
  };
  run_tasks(tasks, threads, call, &body);
}

}  // namespace einfold
