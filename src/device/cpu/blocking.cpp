#include "device/cpu/blocking.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "device/cpu/arithmetic.h"
#include "device/cpu/tile_kernels.h"

namespace einfold::cpu {
namespace {

// Measured on Zen 4, with 32 KiB of first-level and 1 MiB of second-level cache a core.
constexpr Index far_block_bytes = 1536 * KiB;  // a block of b, which may stay in the L3 cache
constexpr Index most_depth = 256;              // a panel of b stays in the L1 cache
constexpr Index streamed_depth = 64;           // leaves room for longer runs along the other side
constexpr Index most_lines = 2048;             // rows or columns, which bounds the tables
constexpr Index task_rows = 2048;              // packing b anew for so many costs about 1%
constexpr Index least_batch_elements = 4096;   // pays for finding a block and calling its loops

// With fewer uses of each element than this, reading an operand costs as much as multiplying it.
constexpr Index streamed_reuse = 64;

// The bytes of a block that fits the L2 cache together with the next block being prefetched.
Index near_block_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const Index cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (cache_bytes > 0) return std::clamp(cache_bytes / 2, 128 * KiB, 512 * KiB);
#endif
  return 256 * KiB;
}

// Estimated cycles for each element of c, if vectors run along `rows`, sorted by their stride in c.
double cycles_along(const Axes& rows, Index depth, const TileKernels& kernels, Index bytes) {
  const Index count = volume_of(rows);
  Index run = 1;
  for (const Axis& axis : rows) run *= axis.c == run ? axis.extent : 1;
  const auto ratio = [](Index x, Index y) {
    return static_cast<double>(x) / static_cast<double>(y);
  };
  const Index vectors = ceil_div(count, kernels.vector_rows);
  // A tile of one vector loads as often as it multiplies.
  const double multiplying = ratio(depth * vectors, count) * (vectors == 1 ? 1.3 : 1.0);
  const double storing = ratio(2 * ceil_div(depth, most_depth), std::min(run, line_bytes / bytes));
  return multiplying + storing;
}

bool shares_lines(const Axes& axes, Index bytes) {
  return std::ranges::any_of(axes, [&](const Axis& axis) {
    return std::min({std::abs(axis.a), std::abs(axis.b), std::abs(axis.c)}) * bytes < line_bytes;
  });
}

// Whether the innermost axis of `tensor` is one of `kept`, and not one of `summed`.
bool runs_along(const Axes& kept, const Axes& summed, StrideOf tensor) {
  const auto least = [&](const Axes& axes) {
    Index stride = size_limit;
    for (const Axis& axis : axes) {
      if (axis.*tensor != 0) stride = std::min(stride, std::abs(axis.*tensor));
    }
    return stride;
  };
  return least(kept) < least(summed);
}

// Counts of positions in each group of axes.
struct BlockSizes {
  Index batch, m, n, k;

  Index packed_bytes(Index element_bytes) const { return batch * (m + n) * k * element_bytes; }
};

void halve(Index& count, Index unit = 1) { count = round_up(count / 2, unit); }

BlockSizes cache_limits(const Blocking& cut, const Groups& groups, const BlockSizes& all) {
  BlockSizes most{std::max<Index>(least_batch_elements / ((all.m + all.n) * all.k), 1), 0, 0,
                  std::min(all.k, most_depth)};
  if ((all.n < streamed_reuse && runs_along(groups.m, groups.k, &Axis::a)) ||
      (all.m < streamed_reuse && runs_along(groups.n, groups.k, &Axis::b))) {
    most.k = std::min(most.k, streamed_depth);
  }
  if (shares_lines(groups.batch, cut.element_bytes)) {
    most.batch = std::max(most.batch, line_bytes / cut.element_bytes);
    most.k = std::min(most.k, streamed_depth);
  }
  most.batch = std::min({most.batch, all.batch, most_lines});
  const auto lines_in = [&](Index bytes, Index panel, Index lines) {
    const Index fitting = std::min(bytes / (most.batch * most.k * cut.element_bytes), most_lines);
    return std::clamp(round_down(fitting, panel), panel, round_up(lines, panel));
  };
  most.m = lines_in(near_block_bytes(), cut.panel_rows, all.m);
  most.n =
      lines_in(most.m >= all.m ? near_block_bytes() : far_block_bytes, cut.panel_columns, all.n);
  return most;
}

void fit_room(const Blocking& cut, Index room, BlockSizes& most) {
  while (most.packed_bytes(cut.element_bytes) > room) {
    if (most.n > cut.panel_columns && most.n >= std::max(most.m, most.k)) {
      halve(most.n, cut.panel_columns);
    } else if (most.m > cut.panel_rows && most.m >= most.k) {
      halve(most.m, cut.panel_rows);
    } else {
      halve(most.batch > most.k ? most.batch : most.k);
    }
  }
}

// Every thread needs a block of c. The longer side is cut, since the other is then packed twice.
void feed_threads(const Blocking& cut, const BlockSizes& all, BlockSizes& most) {
  const auto blocks = [&] {
    return ceil_div(all.batch, most.batch) * ceil_div(all.m, most.m) * ceil_div(all.n, most.n);
  };
  while (blocks() < Index{2} * cut.threads && blocks() % cut.threads != 0) {
    if (most.batch > 1) {
      halve(most.batch);
    } else if (most.m > cut.panel_rows && (most.m > most.n || most.n == cut.panel_columns)) {
      halve(most.m, cut.panel_rows);
    } else if (most.n > cut.panel_columns) {
      halve(most.n, cut.panel_columns);
    } else {
      return;
    }
  }
}

}  // namespace

Blocking::Blocking(const KernelSpec& spec)
    : isa(&chosen_isa()),
      kernels(&tile_kernels(*isa, spec.input_type)),
      element_bytes(size_of(spec.input_type)),
      threads(threads_for(volume_of(spec.axes), multiplication_grain, spec.threads)) {
  Axes axes = spec.axes;
  sort_by_stride(axes, &Axis::c);
  Groups groups = group_axes(axes);
  const Index depth = volume_of(groups.k);
  swapped = cycles_along(groups.n, depth, *kernels, element_bytes) <
            cycles_along(groups.m, depth, *kernels, element_bytes);
  if (swapped) {
    for (Axis& axis : axes) std::swap(axis.a, axis.b);
    groups = group_axes(axes);
  }
  const BlockSizes all{volume_of(groups.batch), volume_of(groups.m), volume_of(groups.n), depth};
  sort_by_stride(groups.k, all.m >= all.n ? &Axis::a : &Axis::b);

  // Four vectors make two panels of two, not one of three and a slow one of one.
  const Index vectors = ceil_div(all.m, kernels->vector_rows);
  panel_rows =
      kernels->vector_rows * (vectors == 4 ? 2 : std::min<Index>(vectors, max_tile_vectors));
  panel_columns = std::min(kernels->columns, all.n);

  BlockSizes most = cache_limits(*this, groups, all);
  const Index room = round_down((spec.workspace_bytes - line_bytes) / threads, line_bytes);
  fit_room(*this, std::max(room, stack_packing_bytes), most);
  limit_bytes = round_up(most.packed_bytes(element_bytes), line_bytes);
  feed_threads(*this, all, most);

  const auto elements = [](Index x, Index y) { return static_cast<double>(x * y); };
  const Traffic traffic{elements(all.m, all.k), elements(all.n, all.k), elements(all.m, all.n)};
  batch = Boxes(groups.batch, most.batch, traffic);
  m = Boxes(groups.m, most.m, traffic, panel_rows);
  n = Boxes(groups.n, most.n, traffic, panel_columns);
  k = Boxes(groups.k, most.k, traffic);

  row_parts = std::min(ceil_div(all.m, task_rows), m.count());
  while (row_parts < m.count() && tasks() < tasks_per_thread * threads && tasks() % threads != 0) {
    ++row_parts;
  }
}

}  // namespace einfold::cpu
