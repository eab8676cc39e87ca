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
constexpr auto candidates = std::to_array<Candidate>({{"dot", dot_route},
                                                      {"skinny", skinny_route},
                                                      {"tiled", tiled_route},
                                                      {"split", split_route},
                                                      {"blas", blas_route}});

Route best_route(const KernelSpec& spec, bool has_warpgroups) {
  const char* forced = std::getenv("EINFOLD_GPU_KERNEL");
  std::optional<Route> best;
  for (const Candidate& candidate : candidates) {
    if (spec.operation != EINFOLD_PRODUCT && candidate.plan != dot_route) continue;
    if (!has_warpgroups && candidate.plan == split_route) continue;
    const std::optional<Route> route = candidate.plan(spec);
    if (!route) continue;
    if (forced != nullptr && candidate.name == forced) return *route;
    if (!best || route->seconds < best->seconds) best = route;
  }
  if (!best) fail_internal("no GPU kernel applies");
  return *best;
}

// One launch's part of the spec, with all the workspace that it could use.
KernelSpec ample_part(KernelSpec spec) {
  spec.workspace_bytes = most_workspace;
  while (const std::optional<int> axis = axis_to_halve(spec)) {
    spec.axes[*axis].extent = ceil_div(spec.axes[*axis].extent, 2);
    spec.axes = simplify(spec.axes);
  }
  return spec;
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

Route choose_route(const KernelSpec& spec, bool has_warpgroups) {
  const std::optional<int> axis = axis_to_halve(spec);
  return axis ? Route{Halves{*axis}} : best_route(spec, has_warpgroups);
}

Index wanted_workspace(const KernelSpec& spec) {
  if (spec.operation != EINFOLD_PRODUCT && spec.operation != EINFOLD_SUM) return 0;
  const KernelSpec part = ample_part(spec);
  const Route route = best_route(part, true);
  // The planner does not know whether the GPU has warpgroups.
  const Index without = route.workspace_bytes > 0 ? best_route(part, false).workspace_bytes : 0;
  return std::min(std::max(route.workspace_bytes, without), most_workspace);
}

double modelled_seconds(const KernelSpec& spec) {
  const KernelSpec part = ample_part(spec);
  return best_route(part, true).seconds * static_cast<double>(volume_of(spec.axes)) /
         static_cast<double>(volume_of(part.axes));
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
