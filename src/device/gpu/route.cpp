#include "device/gpu/route.h"

#include <algorithm>

namespace einfold::gpu {
namespace {

// NVIDIA recommends this much for Hopper.
constexpr Index vendor_workspace = 32 * MiB;

constexpr std::array<StrideOf, 3> tensors{&Axis::a, &Axis::b, &Axis::c};

// Gives `tensor` dense strides, with each group in the order that it has. Returns the copy.
Axes pack(Groups& groups, StrideOf tensor) {
  std::array order{tensor == &Axis::b ? &groups.n : &groups.m,
                   tensor == &Axis::c ? &groups.n : &groups.k, &groups.batch};
  // The group with the tensor's innermost axis stays innermost, which makes the copy cheaper.
  const auto least_stride = [&](const Axes* group) {
    Index least = size_limit;
    for (const Axis& axis : *group) least = std::min(least, std::abs(axis.*tensor));
    return least;
  };
  if (least_stride(order[1]) < least_stride(order[0])) std::swap(order[0], order[1]);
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

std::optional<BlasRoute> route_packing(const KernelSpec& spec, std::array<bool, 3> packed) {
  Groups groups = group_axes(spec.axes);
  // A tensor that stays as it is decides the order of its groups.
  sort_by_stride(groups.m, packed[0] && !packed[2] ? &Axis::c : &Axis::a);
  sort_by_stride(groups.n, packed[1] && !packed[2] ? &Axis::c : &Axis::b);
  sort_by_stride(groups.k, packed[0] && !packed[1] ? &Axis::b : &Axis::a);
  sort_by_stride(
      groups.batch,
      tensors[std::ranges::find(packed.begin(), packed.end() - 1, false) - packed.begin()]);
  BlasRoute route;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!packed[i]) continue;
    const Axes copy = pack(groups, tensors[i]);
    route.packing[i] = copy;
    route.offsets[i] = route.packed_bytes;
    route.packed_bytes += round_up(volume_of(copy) * size_of(spec.input_type), 256);
  }
  Axes axes;
  for (const Axes* group : {&groups.m, &groups.n, &groups.k, &groups.batch}) {
    axes.insert(axes.end(), group->begin(), group->end());
  }
  route.form = find_gemm_form(simplify(axes));
  if (!route.form.summed.empty() || route.form.independent.size() > 1) return std::nullopt;
  route.seconds = static_cast<double>(route.packed_bytes);
  return route;
}

}  // namespace

std::optional<BlasRoute> choose_blas_route(const KernelSpec& spec) {
  if (spec.operation != EINFOLD_PRODUCT || !is_blas_type(spec.input_type)) return std::nullopt;
  std::optional<BlasRoute> best;
  for (int set = 0; set < 8; ++set) {
    const auto route = route_packing(spec, {(set & 1) != 0, (set & 2) != 0, (set & 4) != 0});
    if (route && (!best || route->seconds < best->seconds)) best = route;
  }
  return best;
}

Index wanted_workspace(const KernelSpec& spec) {
  const std::optional<BlasRoute> route = choose_blas_route(spec);
  return route ? route->packed_bytes + vendor_workspace : 0;
}

}  // namespace einfold::gpu
