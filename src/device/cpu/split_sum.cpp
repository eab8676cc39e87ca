#include "device/cpu/split_sum.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "device/cpu/arithmetic.h"
#include "device/cpu/isa.h"

namespace einfold::cpu {
namespace {

// A partial result stays in its core's own cache.
constexpr Index most_partial_bytes = 512 * KiB;

// With this many terms in each part, adding the partial results costs little beside making them.
constexpr Index least_part_terms = 256;

// Parts differ by one position of the axis, so by at most one in this many.
constexpr Index even_share = 8;

struct Split {
  size_t axis = 0;
  int parts = 0;
  Index partial_bytes = 0;

  // The outermost summed axis that divides evenly, or else the longest.
  explicit Split(const KernelSpec& spec) {
    const auto merit = [&](const Axis& x) {
      const bool even = x.extent % spec.threads == 0 || x.extent >= even_share * spec.threads;
      return std::tuple(x.c == 0, even, even ? std::abs(x.a) + std::abs(x.b) : x.extent);
    };
    axis = std::ranges::max_element(spec.axes, {}, merit) - spec.axes.begin();
    parts = threads_for(volume_of(spec.axes), 2 * element_grain,
                        static_cast<int>(std::min<Index>(spec.threads, spec.axes[axis].extent)));
    partial_bytes =
        round_up(elements_of(spec.axes, &Axis::c) * size_of(spec.input_type), line_bytes);
  }

  // One thread's part, with a dense result and `extra` positions more than the shortest part.
  KernelSpec part(KernelSpec spec, Index extra) const {
    spec.axes[axis].extent = (spec.axes[axis].extent / parts) + extra;
    Index next = 1;
    for (Axis& x : spec.axes) {
      if (x.c != 0) x.c = std::exchange(next, next * x.extent);
    }
    spec.axes = simplify(spec.axes);
    spec.threads /= parts;
    spec.workspace_bytes = round_down((spec.workspace_bytes / parts) - partial_bytes, line_bytes);
    return spec;
  }
};

}  // namespace

bool splits_sum(const KernelSpec& spec, Index workspace_bytes) {
  const Index terms = volume_of(spec.axes) / elements_of(spec.axes, &Axis::c);
  if (spec.threads == 1 || terms < least_part_terms * spec.threads) return false;
  const Groups groups = group_axes(spec.axes);
  if (terms < std::max(volume_of(groups.m), volume_of(groups.n))) return false;
  const Split split(spec);
  return split.parts > 1 && split.partial_bytes <= most_partial_bytes &&
         split.parts * split.partial_bytes <= workspace_bytes;
}

Index split_sum_bytes(const KernelSpec& spec) {
  const Split split(spec);
  const Index each =
      std::max(wanted_workspace(split.part(spec, 0)), wanted_workspace(split.part(spec, 1)));
  return split.parts * (split.partial_bytes + round_up(each, line_bytes));
}

Routine make_split_sum(const KernelSpec& spec) {
  const Split split(spec);
  const Index bytes = size_of(spec.input_type);
  const Axis cut = spec.axes[split.axis];
  const KernelSpec shorter = split.part(spec, 0);
  const Index part_bytes = split.partial_bytes + shorter.workspace_bytes;

  KernelSpec gather{EINFOLD_SUM, spec.input_type, spec.output_type};
  for (const Axis& axis : spec.axes) {
    if (axis.c != 0) gather.axes.push_back({axis.extent, volume_of(gather.axes), 0, axis.c});
  }
  gather.axes.push_back({split.parts, part_bytes / bytes, 0, 0});

  const Index longer_parts = cut.extent % split.parts;
  return [=, run_shorter = make_routine(shorter),
          run_longer = longer_parts == 0 ? Routine() : make_routine(split.part(spec, 1)),
          add_parts = make_routine(gather)](const einfold_kernel_args& args) {
    parallel_for(split.parts, split.parts, [&](Index part, int) {
      const Index first = (cut.extent / split.parts * part) + std::min(part, longer_parts);
      std::byte* partial = static_cast<std::byte*>(args.workspace) + (part * part_bytes);
      (part < longer_parts ? run_longer : run_shorter)(
          {static_cast<const std::byte*>(args.a) + (first * cut.a * bytes),
           static_cast<const std::byte*>(args.b) + (first * cut.b * bytes), partial,
           partial + split.partial_bytes, 0});
    });
    add_parts({args.workspace, nullptr, args.c, nullptr, args.accumulate});
  };
}

}  // namespace einfold::cpu
