#include "contract/schedule/program.h"

namespace einfold {

bool Program::uses_symmetry() const {
  return !packed.empty() || std::ranges::any_of(stages, [](const Stage& stage) {
    return !stage.ordered.empty() ||
           std::ranges::any_of(stage.ops, [](const Op& op) { return !op.splits.empty(); });
  });
}

std::vector<Index> strides_in(const Access& access, std::span<const Index> extents) {
  std::vector<Index> strides(extents.size());
  Index dense = 1;
  for (int i = count_of(access.dimensions) - 1; i >= 0; --i) {
    const int dimension = access.dimensions[i];
    strides[dimension] = access.strides.empty() ? dense : access.strides[i];
    dense *= extents[dimension];
  }
  return strides;
}

Axes axes_of(const Op& op, std::span<const Index> extents) {
  const auto [a, b, c] =
      std::array{strides_in(op.a, extents), strides_in(op.b, extents), strides_in(op.c, extents)};
  Axes axes;
  for (size_t i = 0; i < extents.size(); ++i) axes.push_back({extents[i], a[i], b[i], c[i]});
  return axes;
}

std::vector<Index> full_extents(const Op& op) {
  std::vector<Index> extents;
  for (const Dimension& dimension : op.dimensions) extents.push_back(dimension.extent);
  return extents;
}

KernelSpec kernel_spec(const Op& op, std::span<const Index> extents, int threads, bool allow_tf32) {
  return kernel_spec_over(op, axes_of(op, extents), threads, allow_tf32);
}

KernelSpec kernel_spec_over(const Op& op, Axes axes, int threads, bool allow_tf32) {
  DType input_type = op.a.used() ? op.a.dtype : op.c.dtype;
  DType output_type = op.c.dtype;
  if (op.has_real_factor()) {
    // The product is a real one, in which the two parts of a complex number are one more axis.
    const bool a_is_complex = op.a.dtype == op.c.dtype;
    input_type = output_type = a_is_complex ? op.b.dtype : op.a.dtype;
    for (Axis& axis : axes) {
      (a_is_complex ? axis.a : axis.b) *= 2;
      axis.c *= 2;
    }
    axes.push_back(a_is_complex ? Axis{2, 1, 0, 1} : Axis{2, 0, 1, 1});
  }
  return {.operation = op.operation,
          .input_type = input_type,
          .output_type = output_type,
          .axes = simplify(axes),
          .workspace_bytes = op.workspace_bytes,
          .threads = threads,
          .allow_tf32 = allow_tf32};
}

}  // namespace einfold
