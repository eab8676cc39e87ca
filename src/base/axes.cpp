#include "base/axes.h"

#include <algorithm>
#include <cstdlib>

#include "base/errors.h"

namespace einfold {
namespace {

bool follows(const Axis& outer, const Axis& inner) {
  return outer.a == inner.a * inner.extent && outer.b == inner.b * inner.extent &&
         outer.c == inner.c * inner.extent;
}

}  // namespace

Axes simplify(std::span<const Axis> axes) {
  // An inner axis has the smaller strides, so it is in place before the axis that extends it.
  const auto strides = [](const Axis& axis) {
    return std::array{std::abs(axis.c), std::abs(axis.a), std::abs(axis.b)};
  };
  Axes fused;
  fused.reserve(axes.size());
  for (const Axis& axis : axes) {
    if (axis.extent == 1) continue;
    fused.push_back(axis);
    auto place = fused.end() - 1;
    for (const auto own = strides(axis); place != fused.begin() && own < strides(place[-1]);
         --place)
      *place = place[-1];
    *place = axis;
  }
  auto end = fused.begin();
  for (const Axis& axis : fused) {
    const auto inner =
        std::find_if(fused.begin(), end, [&](const Axis& other) { return follows(axis, other); });
    if (inner == end) {
      *end++ = axis;
    } else {
      inner->extent *= axis.extent;
    }
  }
  fused.erase(end, fused.end());
  if (count_of(fused) > max_axes) fail_internal("a kernel has ", fused.size(), " axes");
  return fused;
}

void sort_by_stride(Axes& axes, StrideOf tensor) {
  const auto stride = [&](const Axis& axis) {
    return axis.*tensor == 0 ? size_limit : std::abs(axis.*tensor);
  };
  // An insertion sort is stable, and unlike std::stable_sort allocates nothing.
  for (auto next = axes.begin(); next != axes.end(); ++next)
    std::rotate(std::ranges::upper_bound(axes.begin(), next, stride(*next), {}, stride), next,
                next + 1);
}

Index volume_of(std::span<const Axis> axes) {
  Index volume = 1;
  for (const Axis& axis : axes) volume *= axis.extent;
  return volume;
}

Index elements_of(std::span<const Axis> axes, StrideOf tensor) {
  Index elements = 1;
  for (const Axis& axis : axes) elements *= axis.*tensor == 0 ? 1 : axis.extent;
  return elements;
}

Reach reach_of(std::span<const Axis> axes, StrideOf tensor) {
  Reach reach;
  for (const Axis& axis : axes) reach.extend(axis.extent, axis.*tensor);
  return reach;
}

Groups group_axes(std::span<const Axis> axes) {
  Groups groups;
  for (const Axis& axis : axes) {
    if (axis.c == 0) {
      groups.k.push_back(axis);
    } else if (axis.b == 0) {
      groups.m.push_back(axis);
    } else if (axis.a == 0) {
      groups.n.push_back(axis);
    } else {
      groups.batch.push_back(axis);
    }
  }
  return groups;
}

KernelSpec KernelSpec::from(const einfold_kernel_spec& spec) {
  return {.operation = spec.operation,
          .input_type = static_cast<DType>(spec.input_type),
          .output_type = static_cast<DType>(spec.output_type),
          .axes = simplify({spec.axes, static_cast<size_t>(spec.axis_count)}),
          .workspace_bytes = spec.workspace_bytes,
          .threads = spec.threads,
          .allow_tf32 = spec.allow_tf32 != 0};
}

einfold_kernel_spec KernelSpec::view() const {
  return {.operation = operation,
          .input_type = static_cast<einfold_dtype>(input_type),
          .output_type = static_cast<einfold_dtype>(output_type),
          .allow_tf32 = allow_tf32 ? 1 : 0,
          .threads = threads,
          .axis_count = count_of(axes),
          .axes = axes.data(),
          .workspace_bytes = workspace_bytes};
}

}  // namespace einfold
