// A sweep in core: the forward and the backward steps as one list of kernels, inside loops over
// slices or blocks of labels. Each device runs it on its share of the iterations, in one arena.
#pragma once

#include "contract/gradient/tape.h"
#include "contract/schedule/direct.h"
#include "contract/schedule/tiling.h"

namespace einfold::gradient {

// Longer work must show progress and heed Ctrl-C, and so is never one graph.
inline constexpr double brief_sweep_seconds = 0.25;

// The loops around a tree, and what it keeps while they run.
struct Nest {
  Tree tree{};  // without slices
  Tiling tiling{};
};

// The bases are the inputs, the results, and last the arena.
struct Window {
  Address start{};
  std::vector<std::pair<int, Index>> moves{};  // a loop, and the bytes by which its step moves it
};

struct Launch {
  KernelSpec spec;                            // of whole blocks, with axes that are not simplified
  std::vector<std::pair<int, int>> uneven{};  // an axis, and its loop, whose last block is shorter
  std::array<Window, 3> tensors{};
  bool accumulates = false;
  Index workspace_offset = 0;
  ArenaUse use{};      // results that are written in place count as lying past the arena
  double seconds = 0;  // of one launch
};

struct Sweep {
  Nest nest{};
  int devices = 1;

  // For each input and then each result, the offset of its copy in the arena, or nothing if kernels
  // use it in place. A copy is dense, and has the work type.
  std::vector<std::optional<Index>> copies{};
  Span sums{};  // the bytes of the results' copies

  // If the iterations run in several waves, each wave's sums are added to totals at this offset.
  // Those have `total_type`, and are what devices and ranks add up, and checkpoints save.
  std::optional<Index> totals{};
  DType total_type = DType::float64;
  Index longest_wave = size_limit;  // on one device

  std::vector<Launch> launches{};
  std::vector<Span> ranges{};  // as in Tape
  int recomputed = 0;
  Index arena_bytes = 0;
  double flops = 0;
  double seconds = 0;

  Index iterations() const { return nest.tiling.exact_positions(0, count_of(nest.tiling.loops)); }
};

struct Setting {
  const Task& task;
  const Machine& machine;
  int ranks = 1;
};

// The modelled time of a nest, with no layouts or offsets chosen.
struct NestCost {
  double seconds = HUGE_VAL;  // HUGE_VAL if it does not fit
  double least_seconds = 0;   // with no limit on memory
  bool has_room = true;       // false if the copies alone do not fit, which no loop would change
};
NestCost cost_of(const Setting& setting, const Nest& nest);

// Nothing if it does not fit.
std::optional<Sweep> compile_sweep(const Setting& setting, const Nest& nest);

// The axes of a whole input: `a` has its own strides, and `c` those of its copy.
Axes copy_axes(const Task& task, int input);

}  // namespace einfold::gradient
