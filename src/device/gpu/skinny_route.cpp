#include <algorithm>
#include <bit>

#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

constexpr Index block_rows = Index{block_threads} * skinny_rows_per_thread;
constexpr double round_latency = 50e-9;

// When different blocks touch the parts of each sector, the cache cannot join them.
constexpr double distant_waste = 40;

// How much more than its size a tensor costs when adjacent threads take these rows.
double waste(const Axes& rows, StrideOf tensor, DType dtype) {
  Index apart = 1;  // how many rows lie between two that are neighbours in the tensor
  for (const Axis& axis : rows) {
    if (std::abs(axis.*tensor) == 1 && apart >= block_threads) return distant_waste;
    apart *= axis.extent;
  }
  const Index run = contiguous_run(rows, tensor) * size_of(dtype);
  return static_cast<double>(sector_bytes) / static_cast<double>(std::min(run, sector_bytes));
}

}  // namespace

std::optional<Route> skinny_route(const KernelSpec& spec) {
  const DType sum_type = accumulator_of(spec.input_type);
  if (!is_blas_type(sum_type)) return std::nullopt;
  const bool swapped = elements_of(spec.axes, &Axis::b) > elements_of(spec.axes, &Axis::a);
  Groups groups = group_axes(swapped ? with_operands_swapped(spec.axes) : spec.axes);
  const Index m = volume_of(groups.m);
  const Index n = volume_of(groups.n);
  const Index k = volume_of(groups.k);
  const Index size = size_of(sum_type);
  const auto width = std::clamp<Index>(static_cast<Index>(std::bit_ceil(static_cast<size_t>(n))), 2,
                                       size > 8 ? 8 : 16);
  const Index columns = round_up(n, width);
  const Index blocks = ceil_div(m, block_rows) * volume_of(groups.batch);
  if (n > skinny_shared_bytes || k > skinny_shared_bytes || blocks > max_positions ||
      (k * columns * size) + ((k + columns) * 8) > skinny_shared_bytes) {
    return std::nullopt;
  }

  sort_by_stride(groups.m, k > 2 * n ? &Axis::a : &Axis::c);
  sort_by_stride(groups.k, &Axis::a);
  sort_by_stride(groups.n, &Axis::c);
  SkinnyParams params{};
  SpaceWriter writer(params.digits);
  params.rows = writer.add(groups.m);
  params.columns = writer.add(groups.n);
  params.terms = writer.add(groups.k);
  params.batch = writer.add(groups.batch);
  params.width = static_cast<std::uint32_t>(width);

  // The cache makes up for most of a scattered read. A scattered write has no such help.
  const double reads = seconds_to_move(spec, swapped ? &Axis::b : &Axis::a) *
                       (0.75 + (0.25 * waste(groups.m, &Axis::a, spec.input_type)));
  const double writes =
      seconds_to_move(spec, &Axis::c) * (0.4 + (0.6 * waste(groups.m, &Axis::c, spec.output_type)));
  const bool is_double = spec.input_type == DType::float64 || spec.input_type == DType::complex128;
  const double multiplications =
      static_cast<double>(std::max(blocks, multiprocessors) * block_rows) *
      static_cast<double>(k * columns);
  const double arithmetic =
      multiplications / (multiplication_rate(sum_type) * (is_double ? 0.3 : 0.6));
  const double latency =
      round_latency * static_cast<double>(k * columns) / static_cast<double>(width);
  Route route{params, launch_seconds + latency + overlapped(reads + writes, arithmetic), swapped};
  route.arithmetic_seconds = multiplications / multiplication_rate(sum_type);
  return route;
}

}  // namespace einfold::gpu
