#include "device/gpu/route.h"

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"
#include "device/gpu/candidates.h"
#include "device/gpu/card.h"
#include "device/gpu/emulation.h"
#include "device/gpu/portable.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

// Products pack in pieces beyond this, which costs them next to nothing.
constexpr Index most_workspace = 1000 * MiB;

// AMD's grids have fewer than 2^32 threads, and a block may have only one result.
constexpr Index most_portable_blocks = ((Index{1} << 32) / block_threads) - 1;

// A product that one of our kernels is modelled to finish sooner is not offered to cuBLAS. On an
// H100 that saves 15 us of the host's time on a new shape, and costs a repeated one little.
constexpr double least_blas_seconds = 12e-6;

struct Candidate {
  std::string_view name;
  std::optional<Route> (*plan)(const KernelSpec&);
  Toolset least = Toolset::portable;
  Toolset most = Toolset::full_hopper;
};
constexpr auto candidates =
    std::to_array<Candidate>({{"dot", dot_route},
                              {"skinny", skinny_route},
                              {"tiled", portable_tiled_route, Toolset::portable, Toolset::portable},
                              {"tiled", tiled_route, Toolset::nvidia},
                              {"split", split_route, Toolset::hopper},
                              {"blas", blas_route, Toolset::nvidia}});

Route best_route(const KernelSpec& spec, Toolset toolset, double float64_slowdown = 1) {
  const double delay = real_type_of(spec.input_type) == DType::float64 ? float64_slowdown - 1 : 0;
  const char* forced = std::getenv("EINFOLD_GPU_KERNEL");
  std::optional<Route> best;
  for (const Candidate& candidate : candidates) {
    if (spec.operation != EINFOLD_PRODUCT && candidate.plan != dot_route) continue;
    if (toolset < candidate.least || toolset > candidate.most) continue;
    const bool is_brief = best && best->seconds < least_blas_seconds && forced == nullptr;
    if (is_brief && candidate.plan == blas_route) continue;
    std::optional<Route> route = candidate.plan(spec);
    if (!route) continue;
    route->seconds += delay * route->arithmetic_seconds;
    if (forced != nullptr && candidate.name == forced) return *route;
    if (!best || route->seconds < best->seconds) best = route;
  }
  if (!best) fail_internal("no GPU kernel applies");
  if (toolset != Toolset::full_hopper) return *best;
  if (forced != nullptr && std::string_view(forced) == "boxed")
    return boxed_route(spec, *best).value_or(*best);
  return boxed_if_faster(spec, *best);
}

// One launch's part of the spec, with all the workspace that it could use.
KernelSpec ample_part(KernelSpec spec, Toolset toolset) {
  spec.workspace_bytes = most_workspace;
  while (const std::optional<int> axis = axis_to_halve(spec, toolset)) {
    spec.axes[*axis].extent = ceil_div(spec.axes[*axis].extent, 2);
    spec.axes = simplify(spec.axes);
  }
  return spec;
}

// Such a sum is too short to share among blocks, and over before packing could pay. Choosing its
// route only to learn that would cost the host as much as the launch.
bool is_too_small_for_workspace(const KernelSpec& spec) {
  constexpr Index most_terms = 127;
  constexpr Index most_results = Index{1} << 16;
  const Index results = elements_of(spec.axes, &Axis::c);
  return results <= most_results && volume_of(spec.axes) <= most_terms * results &&
         seconds_to_move_all(spec) < launch_seconds;
}

}  // namespace

std::optional<int> axis_to_halve(const KernelSpec& spec, Toolset toolset) {
  const Index most_results = toolset == Toolset::portable ? most_portable_blocks : max_positions;
  const Index results = elements_of(spec.axes, &Axis::c);
  const bool many_terms = volume_of(spec.axes) / results > max_positions;
  const bool many_axes = count_of(spec.axes) > max_digits;
  if (results <= most_results && !many_terms && !many_axes) return std::nullopt;
  const bool summed = results <= most_results && (many_terms || results == 1);
  const auto merit = [&](const Axis& axis) {
    return std::pair((axis.c == 0) == summed, std::abs(summed ? axis.a : axis.c));
  };
  return static_cast<int>(std::ranges::max_element(spec.axes, {}, merit) - spec.axes.begin());
}

Route choose_route(const KernelSpec& spec, Toolset toolset, double float64_slowdown) {
  const std::optional<int> axis = axis_to_halve(spec, toolset);
  return axis ? Route{Halves{*axis}} : best_route(spec, toolset, float64_slowdown);
}

double float64_slowdown_of(const einfold_device_info& card) {
  if (!has_slow_float64(card)) return 1;
  const double per_byte = card.float64_flops / 2 / card.memory_bandwidth;
  return std::max(multiplication_rate(DType::float64) / copy_rate / per_byte, 1.0);
}

Index wanted_workspace(Place place, const KernelSpec& spec) {
  if (spec.operation != EINFOLD_PRODUCT && spec.operation != EINFOLD_SUM) return 0;
  if (is_too_small_for_workspace(spec)) return 0;
  if (is_portable(place)) {
    const KernelSpec part = ample_part(spec, Toolset::portable);
    return best_route(part, Toolset::portable).workspace_bytes;
  }
  const KernelSpec part = ample_part(spec, Toolset::hopper);
  const Route route = best_route(part, Toolset::hopper);
  // The planner does not know whether the GPU has warpgroups.
  const Index without =
      route.workspace_bytes > 0 ? best_route(part, Toolset::nvidia).workspace_bytes : 0;
  return std::min(std::max({route.workspace_bytes, without, boxed_workspace(part, route)}),
                  most_workspace);
}

Index wanted_emulation_workspace(const KernelSpec& spec) {
  if (spec.operation != EINFOLD_PRODUCT) return 0;
  const std::optional<Route> route = blas_route(ample_part(spec, Toolset::nvidia));
  const GemmForm* form = route ? std::get_if<GemmForm>(&route->params) : nullptr;
  if (form == nullptr) return 0;
  const auto block = emulated_block(*form, spec.input_type, most_emulation_workspace);
  return block ? route->packing.bytes + emulation_bytes(*block, spec.input_type) : 0;
}

double modelled_seconds(const KernelSpec& spec) {
  const KernelSpec part = ample_part(spec, Toolset::hopper);
  return best_route(part, Toolset::hopper).seconds * static_cast<double>(volume_of(spec.axes)) /
         static_cast<double>(volume_of(part.axes));
}

CopyParams copy_params(const KernelSpec& spec) {
  CopyParams params{};
  // Other conversions than between a short float and float32 are rare, and are not transposed.
  const DType from = spec.input_type;
  const DType to = spec.output_type;
  const bool transposes = spec.operation == EINFOLD_CONVERT &&
                          (from == to || from == accumulator_of(to) || to == accumulator_of(from));
  Axes axes = spec.axes;
  sort_by_stride(axes, &Axis::c);
  const bool scattered = contiguous_run(axes, &Axis::a) * size_of(spec.input_type) < 64;
  params.plane = SpaceWriter(params.digits)
                     .add_plane(axes, &Axis::c, transposes && scattered ? &Axis::a : nullptr,
                                copy_tile, copy_tile_run);
  return params;
}

}  // namespace einfold::gpu
