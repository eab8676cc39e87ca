// A kernel's iteration space: one axis for each label, with its stride in the tensors a, b and c.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "einfold/plugin.h"

namespace einfold {

using Axis = einfold_axis;
using Axes = std::vector<Axis>;

// Names one of the three tensors, as in `axis.*tensor`.
using StrideOf = Index Axis::*;

// Every extent left after simplify() is at least 2, and their product is below 2^63.
inline constexpr int max_axes = 62;

// Drops axes of extent 1 and fuses those that follow each other in all three tensors.
Axes simplify(std::span<const Axis> axes);

// Puts the axis that is innermost in `tensor` first.
void sort_by_stride(Axes& axes, StrideOf tensor);

Index volume_of(std::span<const Axis> axes);

// How many distinct positions the axes address in `tensor`.
Index elements_of(std::span<const Axis> axes, StrideOf tensor);
Reach reach_of(std::span<const Axis> axes, StrideOf tensor);

// The axes of c = a * b by their role:
// c[batch, m, n] = sum over k of a[batch, m, k] b[batch, k, n].
struct Groups {
  Axes batch, m, n, k;
};
Groups group_axes(std::span<const Axis> axes);

// The owning form of einfold_kernel_spec, with simplified axes.
struct KernelSpec {
  einfold_operation operation = EINFOLD_PRODUCT;
  DType input_type = DType::float64;
  DType output_type = DType::float64;
  Axes axes{};
  Index workspace_bytes = 0;
  int threads = 1;
  bool allow_tf32 = false;

  static KernelSpec from(const einfold_kernel_spec& spec);
  einfold_kernel_spec view() const;
};

struct Offsets {
  Index a = 0, b = 0, c = 0;
};

// Walks the positions of some axes, the first fastest, from the position numbered `start`.
class Odometer {
 public:
  // Only the digits in use are set, since this is on hot paths.
  explicit Odometer(std::span<const Axis> axes, Index start = 0) : axes_(axes) {
    for (size_t i = 0; i < axes.size(); ++i) {
      digits_[i] = start == 0 ? 0 : start % axes[i].extent;
      if (start != 0) start /= axes[i].extent;
      move(axes[i], digits_[i]);
    }
  }

  const Offsets& operator*() const { return offsets_; }
  const Offsets* operator->() const { return &offsets_; }

  void advance() {
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (++digits_[i] < axes_[i].extent) return move(axes_[i], 1);
      move(axes_[i], 1 - digits_[i]);
      digits_[i] = 0;
    }
  }

 private:
  void move(const Axis& axis, Index steps) {
    offsets_.a += steps * axis.a;
    offsets_.b += steps * axis.b;
    offsets_.c += steps * axis.c;
  }

  std::span<const Axis> axes_;
  std::array<Index, max_axes + 2> digits_;
  Offsets offsets_;
};

// Calls visit(offsets, count) for each run along the first axis, over the positions [begin, end).
template <class Visit>
void for_each_row(std::span<const Axis> axes, Index begin, Index end, const Visit& visit) {
  const Axis& row = axes.front();
  Odometer outer(axes.subspan(1), begin / row.extent);
  for (Index skip = begin % row.extent; begin < end; skip = 0, outer.advance()) {
    const Index count = end - begin < row.extent - skip ? end - begin : row.extent - skip;
    visit(Offsets{outer->a + (skip * row.a), outer->b + (skip * row.b), outer->c + (skip * row.c)},
          count);
    begin += count;
  }
}

}  // namespace einfold
