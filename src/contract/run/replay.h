// The short way to run a brief program whose data is all on its one device: a flat list of kernels.
// They are not timed one by one, so a run with --trace or --report goes the long way.
#pragma once

#include "base/factors.h"
#include "contract/run/graph_cache.h"
#include "contract/schedule/program.h"
#include "machine/machine.h"
#include "runtime/memory.h"

namespace einfold {

class Replay {
 public:
  static bool suits(const Program& program);

  Replay(const Program& program, const Machine& machine, int operands);

  // Allocates nothing once an arena exists. With a stream, it returns before the work is done.
  void run(std::span<const void* const> operands, void* out, void* stream,
           const Factors& factors = {}) const;

 private:
  // An offset from an operand, the output or the arena, or nothing.
  struct Address {
    int base = -1;
    Index offset = 0;
  };

  struct Launch {
    Kernel kernel;
    std::array<Address, 3> tensors;
    std::vector<int> after;  // the launches that it waits for in a graph
    bool updates;
  };

  struct Bases {
    std::span<const void* const> operands;
    void* out;
    std::byte* arena;
    const Factors& factors;
  };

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
