#include "device/cpu/row_plan.h"

#include <algorithm>

#include "device/cpu/tile_kernels.h"

namespace einfold::cpu {
namespace {

// Measured on Zen 4. Shorter rows are mostly overhead, so the data is better permuted.
constexpr Index least_row_length = 16;
constexpr Index row_unit = 32;

// A run this long is read where it lies, although a copy could join it to others.
constexpr Index unstaged_row_bytes = 256;

// Operands that lack some axes fit their buffers with a box this many times as large.
constexpr Index most_reuse = 16;

// Two axes have the same role if the same tensors have them. A row's axes all have one role.
bool same_role(const Axis& x, const Axis& y) {
  return (x.a == 0) == (y.a == 0) && (x.b == 0) == (y.b == 0) && (x.c == 0) == (y.c == 0);
}

Axes with_role(Axes axes, const Axis& role) {
  std::erase_if(axes, [&](const Axis& axis) { return !same_role(axis, role); });
  return axes;
}

// The role of the first axis, unless another gives longer rows and those are needed.
Axis choose_role(const Axes& axes) {
  const auto length = [&](const Axis& role) { return volume_of(with_role(axes, role)); };
  if (axes.empty()) return {1, 1, 1, 1};
  return length(axes.front()) >= least_row_length ? axes.front()
                                                  : std::ranges::max(axes, {}, length);
}

// How many of the first axes make one run in `tensor`.
size_t contiguous_axes(const Axes& row, StrideOf tensor) {
  size_t count = 0;
  for (Index next = 1; count < row.size() && row[count].*tensor == next; ++count) {
    next *= row[count].extent;
  }
  return count;
}

bool is_contiguous(const Axes& row, StrideOf tensor) {
  return contiguous_axes(row, tensor) == row.size();
}

// Gives `tensor` dense strides in the order of `box`, and returns the copy from its old strides (as
// a) to the new (as c). The first `spread` axes get a stride even if the tensor lacks them.
Axes make_dense(Axes& box, StrideOf tensor, size_t spread = 0) {
  Axes copy;
  Index next = 1;
  for (size_t i = 0; i < box.size(); ++i) {
    if (box[i].*tensor == 0 && i >= spread) continue;
    copy.push_back({box[i].extent, box[i].*tensor, 0, next});
    box[i].*tensor = next;
    next *= box[i].extent;
  }
  return copy;
}

Axes rows_first(Axes box, const Axis& role) {
  std::ranges::stable_partition(box, [&](const Axis& axis) { return same_role(axis, role); });
  return box;
}

// `box` has the sums' strides in c.
RowPlan::Step make_step(const Isa& isa, Index bytes, Axes box, const Axis& role) {
  Axes row = with_role(box, role);
  const bool b_leads = role.b != 0 && contiguous_axes(row, &Axis::a) == 0;
  const size_t run = contiguous_axes(row, b_leads ? &Axis::b : &Axis::a);
  if (volume_of(std::span(row).first(run)) * bytes >= unstaged_row_bytes) row.resize(run);
  box = rows_first(std::move(box), role);
  RowPlan::Step step;
  if (!is_contiguous(row, &Axis::a)) {
    step.stage_a = box_copy(isa, bytes, make_dense(box, &Axis::a, row.size()));
  }
  if (role.b != 0 && !is_contiguous(row, &Axis::b)) {
    step.stage_b = box_copy(isa, bytes, make_dense(box, &Axis::b));
  }
  const auto others = std::span(box).subspan(row.size());
  for (const Offsets& at : positions_of(others)) step.starts.push_back({at.a, at.b, at.c});
  step.length = volume_of(row);
  step.terms = volume_of(others) / elements_of(others, &Axis::c);
  return step;
}

Boxes fit_buffers(const Axes& axes, const Axis& role, Index capacity) {
  const auto elements = [&](StrideOf tensor) {
    return static_cast<double>(elements_of(axes, tensor));
  };
  const Traffic traffic{elements(&Axis::a), elements(&Axis::b), elements(&Axis::c)};
  for (Index most = capacity * most_reuse;; most = std::max(most * 3 / 4, capacity)) {
    Boxes boxes(axes, most, traffic, row_unit);
    const Axes box = boxes.shape(0);
    const Index spread = role.a == 0 ? volume_of(with_role(box, role)) : 1;
    if (std::max({elements_of(box, &Axis::a) * spread, elements_of(box, &Axis::b),
                  elements_of(box, &Axis::c)}) <= capacity) {
      return boxes;
    }
  }
}

}  // namespace

RowPlan::RowPlan(const KernelSpec& spec) {
  const Isa& isa = chosen_isa();
  const Index bytes = size_of(spec.input_type);
  const bool multiplies = spec.operation == EINFOLD_PRODUCT;

  // The largest tensor decides the order.
  std::array tensors{&Axis::c, &Axis::b, &Axis::a};
  Axes axes = spec.axes;
  std::ranges::stable_sort(tensors, {}, [&](StrideOf x) { return elements_of(axes, x); });
  for (const StrideOf tensor : tensors) sort_by_stride(axes, tensor);
  Axis role = choose_role(axes);
  swapped = multiplies && role.a == 0;
  if (swapped) {
    for (Axis& axis : axes) std::swap(axis.a, axis.b);
    std::swap(role.a, role.b);
  }
  const TileKernels& kernels = tile_kernels(isa, spec.input_type);
  const Factor of_b = role.b == 0 ? Factor::element : Factor::row;
  multiply =
      (role.c == 0 ? kernels.sum_rows
                   : kernels.add_rows)[static_cast<size_t>(multiplies ? of_b : Factor::none)];

  const Boxes boxes = fit_buffers(rows_first(axes, role), role, row_buffer_bytes / bytes);
  kept = boxes.part(false);
  summed = boxes.part(true);
  for (int shape = 0; shape < kept.shape_count(); ++shape) {
    Axes box = kept.shape(shape);
    Results& made = results.emplace_back();
    made.count = volume_of(box);
    if (volume_of(axes) > elements_of(axes, &Axis::c) ||
        !is_contiguous(with_role(box, role), &Axis::c)) {
      Axes copy = make_dense(box, &Axis::c);
      made.read = box_copy(isa, bytes, copy);
      for (Axis& axis : copy) std::swap(axis.a, axis.c);
      made.write = box_copy(isa, bytes, copy);
    }
    for (int terms = 0; terms < summed.shape_count(); ++terms) {
      Axes whole = summed.shape(terms);
      whole.insert(whole.begin(), box.begin(), box.end());
      made.steps.push_back(make_step(isa, bytes, std::move(whole), role));
    }
  }
}

}  // namespace einfold::cpu
