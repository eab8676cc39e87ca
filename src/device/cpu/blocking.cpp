#include "device/cpu/blocking.h"

#include <algorithm>
#include <cmath>

#include "device/cpu/arithmetic.h"
#include "device/cpu/tile_kernels.h"

namespace einfold::cpu {
namespace {

// Measured on Zen 4, with 32 KiB of first-level and 1 MiB of second-level cache a core.
constexpr Index near_block_bytes = 512 * KiB;  // a block that stays in the second level
constexpr Index far_block_bytes = 1536 * KiB;  // a block of b, which may stay in the third
constexpr Index most_depth = 256;              // a panel of b stays in the first
constexpr Index streamed_depth = 64;           // leaves room for longer runs along the other side
constexpr Index most_lines = 2048;             // rows or columns, which bounds the tables
constexpr Index task_rows = 2048;              // packing b anew for so many costs about 1%
constexpr Index least_batch_elements = 4096;   // pays for finding a block and calling its loops

// With fewer uses of each element than this, reading an operand costs as much as multiplying it.
constexpr Index streamed_reuse = 64;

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

// Whether the axis that is innermost in `tensor`, of these and the summed ones, is one of these.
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
  const Index rows = volume_of(groups.m);
  const Index columns = volume_of(groups.n);
  sort_by_stride(groups.k, rows >= columns ? &Axis::a : &Axis::b);
  const auto elements = [](Index x, Index y) { return static_cast<double>(x * y); };
  const Traffic traffic{elements(rows, depth), elements(columns, depth), elements(rows, columns)};

  const Index vectors = ceil_div(rows, kernels->vector_rows);
  panel_rows =
      kernels->vector_rows * (vectors == 4 ? 2 : std::min<Index>(vectors, max_tile_vectors));
  panel_columns = std::min(kernels->columns, columns);

  // Limits on a block, in positions.
  Index most_k = std::min(depth, most_depth);
  if ((columns < streamed_reuse && runs_along(groups.m, groups.k, &Axis::a)) ||
      (rows < streamed_reuse && runs_along(groups.n, groups.k, &Axis::b))) {
    most_k = std::min(most_k, streamed_depth);
  }
  Index most_batch = std::max<Index>(least_batch_elements / ((rows + columns) * depth), 1);
  if (shares_lines(groups.batch, element_bytes)) {
    most_batch = std::max(most_batch, line_bytes / element_bytes);
    most_k = std::min(most_k, streamed_depth);
  }
  most_batch = std::min({most_batch, volume_of(groups.batch), most_lines});
  const auto lines_in = [&](Index bytes, Index panel, Index all) {
    const Index fitting = bytes / (most_batch * most_k * element_bytes);
    return std::min(std::max(round_down(std::min(fitting, most_lines), panel), panel),
                    round_up(all, panel));
  };
  Index most_m = lines_in(near_block_bytes, panel_rows, rows);
  Index most_n =
      lines_in(most_m >= rows ? near_block_bytes : far_block_bytes, panel_columns, columns);

  const Index room = std::max(round_down((spec.workspace_bytes - line_bytes) / threads, line_bytes),
                              stack_packing_bytes);
  const auto halve = [](Index& count, Index panel) { count = round_up(count / 2, panel); };
  while (most_batch * (most_m + most_n) * most_k * element_bytes > room) {
    if (most_n > panel_columns && most_n >= std::max(most_m, most_k)) {
      halve(most_n, panel_columns);
    } else if (most_m > panel_rows && most_m >= most_k) {
      halve(most_m, panel_rows);
    } else {
      halve(most_batch > most_k ? most_batch : most_k, 1);
    }
  }

  limit_bytes = round_up(most_batch * (most_m + most_n) * most_k * element_bytes, line_bytes);

  // Every thread needs a block of c. The longer side is cut, since the other is then packed twice.
  const auto blocks = [&] {
    return ceil_div(volume_of(groups.batch), most_batch) * ceil_div(rows, most_m) *
           ceil_div(columns, most_n);
  };
  while (threads > 1 && blocks() < Index{2} * threads && blocks() % threads != 0) {
    if (most_batch > 1) {
      halve(most_batch, 1);
    } else if (most_m > panel_rows && (most_m > most_n || most_n == panel_columns)) {
      halve(most_m, panel_rows);
    } else if (most_n > panel_columns) {
      halve(most_n, panel_columns);
    } else {
      break;
    }
  }

  batch = Boxes(groups.batch, most_batch, traffic);
  m = Boxes(groups.m, most_m, traffic, panel_rows);
  n = Boxes(groups.n, most_n, traffic, panel_columns);
  k = Boxes(groups.k, most_k, traffic);

  row_parts = std::min(ceil_div(rows, task_rows), m.count());
  const auto tasks = [&] { return batch.count() * n.count() * row_parts; };
  while (row_parts < m.count() && tasks() < Index{8} * threads && tasks() % threads != 0)
    ++row_parts;
}

}  // namespace einfold::cpu
