// A lane issues one device's share of a stage to one queue of that device, or to all its queues.
#pragma once

#include <atomic>
#include <optional>

#include "base/factors.h"
#include "contract/run/chain_runner.h"
#include "contract/schedule/walker.h"
#include "runtime/queues.h"
#include "runtime/usage.h"

namespace einfold {

// What all lanes of a stage have in common.
struct StageContext {
  const Program& program;
  const Stage& stage;
  std::span<const Storage> storages;
  Factors factors;
  std::atomic<Index> iterations_done{0};
  std::atomic<bool> abandoned{false};
};

class Lane {
 public:
  // With `only`, the other queues are fed by other threads.
  Lane(StageContext& context, int device, Span iterations, QueueSet& queues, std::byte* arena,
       std::optional<QueueKind> only);

  // Issues the next operation of this lane. False at the end, or once the stage is abandoned.
  bool step();

  const Figures& figures() const { return figures_; }

 private:
  // The kernels of an operation on tiles of these extents: one, unless the operation is split.
  struct Variant {
    struct Launch {
      Kernel kernel;
      Offsets bytes;  // from the tiles' first elements
      bool is_copy;   // within c
    };
    std::vector<Index> extents;
    int diagonal;
    std::vector<Launch> launches{};
    double positions = 0;  // that are computed
  };

  bool keep_pace();
  bool wait();
  void launch(const Queue& queue);
  void transfer(const Queue& queue);
  void run_chain();
  std::byte* workspace() const;
  std::byte* address(const Access& access) const;
  Variant prepare() const;

  StageContext& context_;
  QueueSet& queues_;
  std::byte* arena_;
  std::optional<QueueKind> only_;
  Walker walker_;
  Index iterations_issued_ = 0;
  Index iterations_done_ = 0;  // with those that ordered loops pass over
  std::vector<Index> extents_;
  std::vector<std::vector<Variant>> kernels_;  // for each operation: whole and ragged tiles
  std::map<int, ChainRunner> chains_;          // by operation
  Figures figures_;
};

}  // namespace einfold
