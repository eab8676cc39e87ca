#include <algorithm>

#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

// NVIDIA recommends this much for Hopper. Small products have no use for more than a part of it.
constexpr Index vendor_workspace = 32 * MiB;
constexpr Index small_vendor_workspace = 4 * MiB;

// Pieces that pack less than this at a time are not worth their launches.
constexpr Index least_packed_piece = 32 * MiB;

constexpr Index packed_alignment = 256;
constexpr double packing_efficiency = 0.85;
constexpr std::array<StrideOf, 3> tensors{&Axis::a, &Axis::b, &Axis::c};

// Gives `tensor` dense strides, with each group in the order that it has. Returns the copy.
Axes pack(Groups& groups, StrideOf tensor) {
  std::array order{tensor == &Axis::b ? &groups.n : &groups.m,
                   tensor == &Axis::c ? &groups.n : &groups.k, &groups.batch};
  // The group with the tensor's innermost axis stays innermost, which makes the copy cheaper.
  if (has_unit_stride(*order[1], tensor)) std::swap(order[0], order[1]);
  Axes copy;
  Index dense = 1;
  for (Axes* group : order) {
    for (Axis& axis : *group) {
      copy.push_back(tensor == &Axis::c ? Axis{axis.extent, dense, 0, axis.c}
                                        : Axis{axis.extent, axis.*tensor, 0, dense});
      axis.*tensor = dense;
      dense *= axis.extent;
    }
  }
  return simplify(copy);
}

double product_seconds(const KernelSpec& spec, const GemmForm& form) {
  const auto matrices = static_cast<double>(volume_of(form.independent));
  const auto padded = [](Index extent) {
    return static_cast<double>(round_up(extent, extent <= 32 ? 32 : 64));
  };
  // Narrow matrices get narrow tiles, which load more for each multiplication.
  const double narrowness = 1 + (12 / padded(form.m)) + (12 / padded(form.n));
  const double arithmetic = matrices * padded(form.m) * padded(form.n) * narrowness *
                            static_cast<double>(round_up(form.k, 16) + 16) /
                            multiplication_rate(spec.input_type);
  return (2 * launch_seconds) + overlapped(1.15 * seconds_to_move_all(spec), arithmetic);
}

std::optional<Route> route_packing(const KernelSpec& spec, std::array<bool, 3> packed) {
  Groups groups = group_axes(spec.axes);
  // A tensor that stays as it is decides the order of its groups.
  const auto leader = [&](size_t first, size_t second) {
    return tensors[packed[first] && !packed[second] ? second : first];
  };
  sort_by_stride(groups.m, leader(0, 2));
  sort_by_stride(groups.n, leader(1, 2));
  sort_by_stride(groups.k, leader(0, 1));
  sort_by_stride(groups.batch, packed[2] ? leader(0, 1) : &Axis::c);
  BlasParams params;
  double seconds = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!packed[i]) continue;
    const Axes copy = pack(groups, tensors[i]);
    const Index bytes = volume_of(copy) * size_of(spec.input_type);
    params.packing[i] = copy;
    params.offsets[i] = params.packed_bytes;
    params.packed_bytes += round_up(bytes, packed_alignment);
    seconds += launch_seconds + (2 * static_cast<double>(bytes) / (packing_efficiency * copy_rate));
  }
  Axes axes;
  for (const Axes* group : {&groups.m, &groups.n, &groups.k, &groups.batch}) {
    axes.insert(axes.end(), group->begin(), group->end());
  }
  const GemmForm& form = params.form = find_gemm_form(simplify(axes));
  const auto backwards = [](const Axis& axis) { return axis.a < 0 || axis.b < 0 || axis.c < 0; };
  if (!form.summed.empty() || form.independent.size() > 1 ||
      std::ranges::any_of(form.independent, backwards)) {
    return std::nullopt;
  }
  if (params.packed_bytes > spec.workspace_bytes && spec.workspace_bytes < least_packed_piece) {
    return std::nullopt;
  }
  seconds += product_seconds(spec, form);
  const Index vendor = seconds < 100e-6 ? small_vendor_workspace : vendor_workspace;
  return Route{params, seconds, false, params.packed_bytes + vendor};
}

// The axis whose halving shrinks the packed tensors most. Of equals, the outermost keeps runs long.
int axis_to_shrink(const KernelSpec& spec, const BlasParams& params) {
  const auto gain = [&](const Axis& axis) {
    Index elements = 0;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (params.packing[i] && axis.*tensors[i] != 0)
        elements += elements_of(spec.axes, tensors[i]);
    }
    return std::pair(elements, std::abs(axis.a) + std::abs(axis.b) + std::abs(axis.c));
  };
  return static_cast<int>(std::ranges::max_element(spec.axes, {}, gain) - spec.axes.begin());
}

}  // namespace

std::optional<Route> blas_route(const KernelSpec& spec) {
  if (!is_blas_type(spec.input_type)) return std::nullopt;
  std::optional<Route> best;
  for (unsigned set = 0; set < 8; ++set) {
    const auto route = route_packing(spec, {(set & 1U) != 0, (set & 2U) != 0, (set & 4U) != 0});
    if (route && (!best || route->seconds < best->seconds)) best = route;
  }
  if (!best) return best;
  const BlasParams& params = std::get<BlasParams>(best->params);
  if (params.packed_bytes > spec.workspace_bytes)
    best->params = Halves{axis_to_shrink(spec, params)};
  return best;
}

}  // namespace einfold::gpu
