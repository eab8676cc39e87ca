#include "device/gpu/route.h"

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"
#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

// Products pack in pieces beyond this, which costs them next to nothing.
constexpr Index most_workspace = 1000 * MiB;

struct Candidate {
  std::string_view name;
  std::optional<Route> (*plan)(const KernelSpec&);
};
constexpr std::array<Candidate, 4> candidates{
    {{"dot", dot_route}, {"skinny", skinny_route}, {"tiled", tiled_route}, {"blas", blas_route}}};

Route best_route(const KernelSpec& spec) {
  const char* forced = std::getenv("EINFOLD_GPU_KERNEL");  // NOLINT(concurrency-mt-unsafe)
  std::optional<Route> best;
  for (const Candidate& candidate : candidates) {
    if (spec.operation != EINFOLD_PRODUCT && candidate.plan != dot_route) continue;
    std::optional<Route> route = candidate.plan(spec);
    if (!route) continue;
    if (forced != nullptr && candidate.name == forced) return *route;
    // The caller has asked for tensor cores, which only BLAS brings to single precision.
    if (spec.allow_tf32 && candidate.plan == blas_route) route->seconds /= 2;
    if (!best || route->seconds < best->seconds) best = route;
  }
  if (!best) fail_internal("no GPU kernel applies");
  return *best;
}

}  // namespace

std::optional<int> axis_to_halve(const KernelSpec& spec) {
  const Index results = elements_of(spec.axes, &Axis::c);
  const bool many_terms = volume_of(spec.axes) / results > max_positions;
  const bool many_axes = count_of(spec.axes) > max_digits;
  if (results <= max_positions && !many_terms && !many_axes) return std::nullopt;
  const bool summed = results <= max_positions && (many_terms || results == 1);
  const auto merit = [&](const Axis& axis) {
    return std::pair((axis.c == 0) == summed, std::abs(summed ? axis.a : axis.c));
  };
  return static_cast<int>(std::ranges::max_element(spec.axes, {}, merit) - spec.axes.begin());
}

Route choose_route(const KernelSpec& spec) {
  const std::optional<int> axis = axis_to_halve(spec);
  if (axis) return {Halves{*axis}};
  return best_route(spec);
}

Index wanted_workspace(const KernelSpec& spec) {
  if (spec.operation != EINFOLD_PRODUCT && spec.operation != EINFOLD_SUM) return 0;
  KernelSpec ample = spec;
  ample.workspace_bytes = most_workspace;
  while (const std::optional<int> axis = axis_to_halve(ample)) {
    ample.axes[*axis].extent = ceil_div(ample.axes[*axis].extent, 2);
    ample.axes = simplify(ample.axes);
  }
  return std::min(choose_route(ample).workspace_bytes, most_workspace);
}

CopyParams copy_params(const KernelSpec& spec) {
  CopyParams params{};
  // Converting copies are rare, and are not transposed.
  const bool transposes = spec.operation == EINFOLD_CONVERT && spec.input_type == spec.output_type;
  Axes axes = spec.axes;
  sort_by_stride(axes, &Axis::c);
  const bool scattered = contiguous_run(axes, &Axis::a) * size_of(spec.input_type) < 64;
  params.plane = SpaceWriter(params.digits)
                     .add_plane(axes, &Axis::c, transposes && scattered ? &Axis::a : nullptr,
                                copy_tile, copy_tile_run);
  return params;
}

}  // namespace einfold::gpu
