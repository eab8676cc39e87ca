#include <algorithm>
#include <tuple>

#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

// Real multiplications a second, each of which is six on the tensor cores.
constexpr double split_rate = 62e12;

// Starting a tile and storing it cost as much as this many steps.
constexpr double tile_overhead = 4;

// A shorter plain sum makes so little rounding error that the tensor cores' truncation would show.
constexpr Index least_terms = 256;

constexpr Index least_shared_steps = 16;

// A longer running sum would round more than cuBLAS, which also sums in parts.
constexpr Index most_steps = 320;

// Halving the terms packs nothing twice, but reads c again. That is cheap while they are this many.
constexpr Index least_terms_to_halve = 2048;

int axis_for_fewer_pieces(const KernelSpec& spec, Index terms) {
  const StrideOf larger =
      elements_of(spec.axes, &Axis::b) > elements_of(spec.axes, &Axis::a) ? &Axis::b : &Axis::a;
  const auto merit = [&](const Axis& axis) {
    const bool is_batch = axis.a != 0 && axis.b != 0 && axis.c != 0;
    const bool wanted = (axis.c == 0) == (terms >= least_terms_to_halve);
    return std::tuple(is_batch, wanted, std::abs(axis.*larger));
  };
  return static_cast<int>(std::ranges::max_element(spec.axes, {}, merit) - spec.axes.begin());
}

Route plan_split(const KernelSpec& spec, bool swapped) {
  Groups groups = group_axes(swapped ? with_operands_swapped(spec.axes) : spec.axes);
  const Index parts = kind_of(spec.input_type) == Kind::complex ? 2 : 1;
  const Index m = volume_of(groups.m);
  const Index n = volume_of(groups.n);
  const Index k = volume_of(groups.k);
  const Index batch = volume_of(groups.batch);
  const Index row_tiles = ceil_div(m, split_rows);
  const Index column_tiles = ceil_div(n * parts, split_columns);
  const Index steps = ceil_div(k * parts, split_step);
  const Index tiles = row_tiles * column_tiles * batch;
  const Index a_bytes = row_tiles * split_rows * batch * steps * split_line_bytes;
  const Index b_bytes = column_tiles * split_columns * batch * steps * split_line_bytes;

  Route route{SplitParams{}, 0, swapped, workspace_alignment + a_bytes + b_bytes};
  const bool fits = route.workspace_bytes <= spec.workspace_bytes;
  const Index wanted = tiles < multiprocessors ? multiprocessors / tiles : 1;
  const Shares shares =
      share_sum(spec, route, steps, std::min(wanted, steps / least_shared_steps), 1);
  if (shares.count > 1) make_result_dense(groups);

  const bool a_runs = has_unit_stride(groups.k, &Axis::a);
  const bool b_runs = has_unit_stride(groups.k, &Axis::b);
  const bool follow_b = a_runs == b_runs ? n > m : b_runs;
  sort_by_stride(groups.k, follow_b ? &Axis::b : &Axis::a);
  const auto order = [&](Axes& own, StrideOf operand, Index other) {
    const bool for_operand =
        has_unit_stride(own, operand) && (k > other || !has_unit_stride(own, &Axis::c));
    sort_by_stride(own, for_operand ? operand : &Axis::c);
    return contiguous_run(own, operand) > 1 || contiguous_run(groups.k, operand) > 1 ? 1.0 : 6.0;
  };
  const double a_waste = order(groups.m, &Axis::a, n);
  const double b_waste = order(groups.n, &Axis::b, m);
  double c_waste = contiguous_run(groups.m, &Axis::c) > 1 ? 1 : 8;
  if (contiguous_run(groups.n, &Axis::c) > 1) c_waste = parts == 2 ? 1.2 : 2;

  auto& params = std::get<SplitParams>(route.params);
  SpaceWriter writer(params.digits);
  params.rows = writer.add(groups.m);
  params.columns = writer.add(groups.n);
  params.terms = writer.add(groups.k);
  params.batch = writer.add(groups.batch);
  params.shares = shares;
  params.row_tiles = static_cast<std::uint32_t>(row_tiles);
  params.column_tiles = static_cast<std::uint32_t>(column_tiles);
  params.steps = static_cast<std::uint32_t>(steps);
  params.a_offset = workspace_alignment;
  params.b_offset = workspace_alignment + a_bytes;

  const double elements = (a_waste * static_cast<double>(m * k)) +
                          (b_waste * static_cast<double>(n * k)) +
                          (c_waste * static_cast<double>(m * n));
  const double traffic = (elements * static_cast<double>(batch * size_of(spec.input_type))) +
                         static_cast<double>(a_bytes + b_bytes);
  const auto blocks = static_cast<double>(round_up(tiles * shares.count, multiprocessors));
  route.seconds = (5 * launch_seconds) + (traffic / copy_rate) +
                  (blocks * split_rows * split_columns * split_step *
                   (shares.length + tile_overhead) / split_rate);
  account_for(shares, spec, route);
  if (!fits) {
    route.params = Halves{axis_for_fewer_pieces(spec, k)};
  } else if (shares.length > most_steps) {
    const auto merit = [](const Axis& axis) { return std::pair(axis.c == 0, std::abs(axis.a)); };
    route.params = Halves{
        static_cast<int>(std::ranges::max_element(spec.axes, {}, merit) - spec.axes.begin())};
  }
  return route;
}

}  // namespace

std::optional<Route> split_route(const KernelSpec& spec) {
  if (spec.input_type != DType::float32 && spec.input_type != DType::complex64) return std::nullopt;
  const Index terms = volume_of(group_axes(spec.axes).k);
  // Beyond these, its padded sizes could not be counted.
  const bool countable = terms <= max_positions / 2 && volume_of(spec.axes) <= size_limit >> 16;
  if (terms < least_terms || !countable) return std::nullopt;
  Route route =
      std::ranges::min(plan_split(spec, false), plan_split(spec, true), {}, &Route::seconds);
  const bool fits = route.workspace_bytes <= spec.workspace_bytes;
  // Small pieces would not fill the GPU.
  if (!fits && spec.workspace_bytes < 8 * least_packed_piece) return std::nullopt;
  return route;
}

}  // namespace einfold::gpu
