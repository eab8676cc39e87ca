// Runs a sweep in core: on one device as a list or a graph of kernels, and on several devices or
// ranks in waves of iterations, whose sums are then added up.
#pragma once

#include "contract/gradient/saved_work.h"
#include "contract/run/graph_cache.h"
#include "runtime/call.h"

namespace einfold::gradient {

// What either way of running is given.
struct RunContext {
  const Call& call;
  const Task& task;
  const Machine& machine;  // this rank's
  const CallTensors& tensors;
  OpenTensors& open;
  Group& group;
  SavedWork* saved;  // null without a checkpoint

  // The caller's stream, if all of the caller's tensors are on the machine's first GPU.
  void* shared_stream() const;
};

class SweepKernels {
 public:
  SweepKernels(const Sweep& sweep, const Machine& machine);

  Figures run(const Sweep& sweep, const RunContext& context) const;

 private:
  class Worker;
  class Waves;

  std::vector<std::vector<Kernel>> kernels_;    // for each device, those of whole blocks
  std::vector<std::vector<int>> predecessors_;  // empty unless the sweep may be one graph
  mutable GraphCache graphs_;
};

}  // namespace einfold::gradient
