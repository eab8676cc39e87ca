#include <algorithm>

#include "device/gpu/box_search.h"
#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

// A search must have this much to gain.
constexpr double least_gain_seconds = 15e-6;
constexpr double least_gain_ratio = 1.1;

// A search takes about as long as one run of its rival would. On average, its box is slower than
// the best that the model knows by 4% after 100 trials, and by 1% after 1000.
constexpr double seconds_per_trial = 0.4e-6;
constexpr double most_trials = 2000;

// Measured over modelled times on an H100. The `tiled` and `skinny` kernels take this much more for
// a tensor whose innermost axes are a batch, or do not fill two sectors evenly.
constexpr double usual_correction = 0.97;
constexpr double strided_correction = 1.02;
constexpr double inner_batch_excess = 4;
constexpr double short_lines_excess = 0.18;
constexpr double split_correction = 0.92;

// In double precision, cuBLAS hides up to this part of its modelled time behind reading a large
// operand, if it has tiles of this side for all multiprocessors.
constexpr double blas_overlap = 0.29;
constexpr Index blas_tile = 64;

// The larger operand is a, whose order the terms follow.
bool is_swapped(const KernelSpec& spec) {
  return elements_of(spec.axes, &Axis::b) > elements_of(spec.axes, &Axis::a);
}

double layout_excess(Groups groups, StrideOf tensor, DType dtype) {
  if (has_unit_stride(groups.batch, tensor)) return inner_batch_excess;
  Index line = 0;
  for (Axes* group : {&groups.m, &groups.n, &groups.k}) {
    sort_by_stride(*group, tensor);
    line = std::max(line, contiguous_run(*group, tensor) * size_of(dtype));
  }
  return line > sector_bytes && line % sector_bytes == 0 ? 0 : short_lines_excess;
}

double expected_blas_seconds(const KernelSpec& spec, const Route& route, const GemmForm& form) {
  const Index matrices = volume_of(form.independent);
  const Index tiles = matrices * ceil_div(form.m, blas_tile) * ceil_div(form.n, blas_tile);
  const bool is_double = spec.input_type == DType::float64 || spec.input_type == DType::complex128;
  // cuBLAS shares no sum of a batch among blocks.
  if (!is_double || form.k <= std::min(form.m, form.n) || (matrices > 1 && tiles < multiprocessors))
    return route.seconds;
  const double arithmetic =
      static_cast<double>(volume_of(spec.axes)) / multiplication_rate(spec.input_type);
  const double idle = std::max(1 - (arithmetic / seconds_to_move_all(spec)), 0.0);
  const double packing = 2 * static_cast<double>(route.packing.bytes) / copy_rate;
  return route.seconds - (blas_overlap * idle * (route.seconds - packing));
}

// The other models also choose the layouts in checkpoints, so they are corrected here and not
// there.
double expected_seconds(const KernelSpec& spec, const Route& route) {
  if (const auto* form = std::get_if<GemmForm>(&route.params))
    return usual_correction * expected_blas_seconds(spec, route, *form);
  if (std::holds_alternative<SplitParams>(route.params)) return split_correction * route.seconds;
  if (!std::holds_alternative<TiledParams>(route.params) &&
      !std::holds_alternative<SkinnyParams>(route.params)) {
    return usual_correction * route.seconds;
  }
  const Groups groups = group_axes(spec.axes);
  double excess = 0;
  for (const StrideOf tensor : {is_swapped(spec) ? &Axis::b : &Axis::a, &Axis::c})
    excess += seconds_to_move(spec, tensor) * layout_excess(groups, tensor, spec.input_type);
  return strided_correction * route.seconds * (1 + (excess / seconds_to_move_all(spec)));
}

bool can_box(const KernelSpec& spec) {
  return spec.operation == EINFOLD_PRODUCT && is_blas_type(spec.input_type) &&
         spec.output_type == spec.input_type && !spec.axes.empty();
}

bool is_worth_a_search(const KernelSpec& spec, const Route& rival) {
  // Small products leave here, before anything is computed.
  if (rival.seconds < least_gain_seconds / 2 || !can_box(spec)) return false;
  const double floor = floor_seconds(spec);
  return expected_seconds(spec, rival) >
         std::max(floor + least_gain_seconds, floor * least_gain_ratio);
}

}  // namespace

std::optional<Route> boxed_route(const KernelSpec& spec, const Route& rival) {
  if (!can_box(spec)) return std::nullopt;
  KernelSpec ordered = spec;
  if (is_swapped(spec)) ordered.axes = with_operands_swapped(spec.axes);
  const double trials = std::min(expected_seconds(spec, rival) / seconds_per_trial, most_trials);
  std::optional<Route> route = search_boxes(ordered, static_cast<int>(trials));
  if (route) route->swapped = is_swapped(spec);
  return route;
}

Route boxed_if_faster(const KernelSpec& spec, const Route& rival) {
  if (!is_worth_a_search(spec, rival)) return rival;
  const std::optional<Route> boxed = boxed_route(spec, rival);
  return boxed && boxed->seconds < expected_seconds(spec, rival) ? *boxed : rival;
}

Index boxed_workspace(const KernelSpec& spec, const Route& rival) {
  return is_worth_a_search(spec, rival) ? most_box_workspace(spec) : 0;
}

}  // namespace einfold::gpu
