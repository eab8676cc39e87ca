#include "contract/schedule/program.h"

namespace einfold {

Axes axes_of(const Op& op, std::span<const Index> extents) {
  Axes axes;
  for (const Index extent : extents) axes.push_back({extent, 0, 0, 0});
  const auto fill = [&](const Access& access, StrideOf tensor) {
    Index dense = 1;
    for (int i = count_of(access.dimensions) - 1; i >= 0; --i) {
      Axis& axis = axes[access.dimensions[i]];
      axis.*tensor = access.strides.empty() ? dense : access.strides[i];
      dense *= axis.extent;
    }
  };
  fill(op.a, &Axis::a);
  fill(op.b, &Axis::b);
  fill(op.c, &Axis::c);
  return axes;
}

std::vector<Index> full_extents(const Op& op) {
  std::vector<Index> extents;
  for (const Dimension& dimension : op.dimensions) extents.push_back(dimension.extent);
  return extents;
}

KernelSpec kernel_spec(const Op& op, std::span<const Index> extents, int threads, bool allow_tf32) {
  return {.operation = op.operation,
          .input_type = op.a.used() ? op.a.dtype : op.c.dtype,
          .output_type = op.c.dtype,
          .axes = simplify(axes_of(op, extents)),
          .workspace_bytes = op.workspace_bytes,
          .threads = threads,
          .allow_tf32 = allow_tf32};
}

}  // namespace einfold
