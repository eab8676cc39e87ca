#include "device/cpu/permutation.h"

#include <algorithm>

#include "device/cpu/arithmetic.h"
#include "device/cpu/block_copy.h"
#include "device/cpu/boxes.h"

namespace einfold::cpu {
namespace {

// Measured on Zen 4: a box's source and target both stay well within the second-level cache.
constexpr Index permuted_box_bytes = 64 * KiB;
constexpr Index long_row_bytes = 512;

// A copy this small takes a third of a microsecond row by row, and its tables take 20 times as
// long.
constexpr Index few_elements = 512;
constexpr Index few_rows = 32;

bool is_tiny(const Axes& axes) {
  const Axis row = std::ranges::min(axes, {}, [](const Axis& axis) { return std::abs(axis.c); });
  return volume_of(axes) <= std::min(few_elements, few_rows * row.extent);
}

}  // namespace

bool is_permutation(const KernelSpec& spec) {
  const auto is_long_row = [&](const Axis& axis) {
    return axis.a == 1 && axis.c == 1 && axis.extent * size_of(spec.input_type) >= long_row_bytes;
  };
  return spec.input_type == spec.output_type && spec.axes.size() > 1 &&
         std::ranges::none_of(spec.axes, is_long_row) && !is_tiny(spec.axes);
}

Routine make_permutation(const KernelSpec& spec) {
  const Index bytes = size_of(spec.input_type);
  Axes axes = spec.axes;
  sort_by_stride(axes, &Axis::c);
  const Boxes boxes(axes, permuted_box_bytes / bytes, {.a = 1, .c = 1});
  std::vector<BlockCopy> copies;
  for (int shape = 0; shape < boxes.shape_count(); ++shape) {
    copies.push_back(box_copy(chosen_isa(), bytes, boxes.shape(shape)));
  }
  const int threads = threads_for(volume_of(axes), element_grain, spec.threads);
  return [boxes, copies = std::move(copies), bytes, threads](const einfold_kernel_args& args) {
    parallel_ranges(boxes.count(), threads, [&](Index number) {
      const Boxes::Box box = boxes[number];
      copies[box.shape](static_cast<const std::byte*>(args.a) + (box.origin.a * bytes),
                        static_cast<std::byte*>(args.c) + (box.origin.c * bytes));
    });
  };
}

}  // namespace einfold::cpu
