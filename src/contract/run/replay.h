// The fast path for a brief program whose data is all on one device: a flat list of kernels. The
// kernels are not timed, so a run with --trace or --report uses the executor instead.
#pragma once

#include "base/factors.h"
#include "contract/run/graph_cache.h"
#include "contract/schedule/direct.h"
#include "runtime/memory.h"

namespace einfold {

class Replay {
 public:
  static bool suits(const Program& program);

  Replay(const Program& program, const Machine& machine, int operands);
  Replay(const DirectProgram& program, const Machine& machine);

  // Allocates nothing once an arena exists. With a stream, returns before the work is done.
  void run(std::span<const void* const> operands, void* out, void* stream,
           const Factors& factors = {}) const;

 private:
  struct Launch {
    Kernel kernel;
    std::array<Address, 3> tensors;
    std::vector<int> after;  // the launch's predecessors in a graph
    bool updates;
  };

  struct Bases {
    std::span<const void* const> operands;
    void* out;
    std::byte* arena;
    const Factors& factors;
  };

  Replay(DeviceId device, const BlockRequest& arena, Index workspace_offset);

  bool uses_graphs() const;
  einfold_kernel_args arguments_of(const Launch& launch, const Bases& bases) const;
  void launch(const Queue& queue, std::span<const Launch> launches, const Bases& bases) const;
  void launch_all(const Queue& queue, const Bases& bases) const;

  Device device_;
  BlockRequest arena_;
  Index workspace_offset_ = 0;
  std::vector<Launch> launches_;
  std::optional<Queue> cpu_queue_;
  mutable GraphCache graphs_;
};

}  // namespace einfold
