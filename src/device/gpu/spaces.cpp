#include "device/gpu/spaces.h"

#include <algorithm>
#include <bit>

#include "base/errors.h"

namespace einfold::gpu {

std::uint32_t magic_of(Index extent) {
  const auto divisor = static_cast<std::uint64_t>(extent);
  const std::uint64_t scale = std::uint64_t{1} << (31 + std::bit_width(divisor - 1));
  return static_cast<std::uint32_t>((scale + divisor - 1) / divisor);
}

Space SpaceWriter::add(const Axes& axes) {
  if (used_ + count_of(axes) > max_digits || volume_of(axes) > max_positions) {
    fail_internal("a GPU kernel's index space is too large");
  }
  const Space space{static_cast<std::uint32_t>(volume_of(axes)), static_cast<std::uint16_t>(used_),
                    static_cast<std::uint16_t>(axes.size())};
  for (const Axis& axis : axes) {
    digits_.at[used_++] = {static_cast<std::uint32_t>(axis.extent), magic_of(axis.extent), axis.a,
                           axis.b, axis.c};
  }
  return space;
}

Plane SpaceWriter::add_plane(Axes axes, StrideOf target, StrideOf source, Index tile,
                             Index target_run) {
  sort_by_stride(axes, target);
  Axes x = axes;
  Axes y;
  if (source != nullptr && contiguous_run(axes, source) < target_run) {
    // x takes the target's inner axes until whole runs of it waste little.
    const auto wasteful = [&] {
      const Index volume = volume_of(x);
      return round_up(volume, target_run) * 8 > volume * 9;
    };
    x.clear();
    for (const Axis& axis : axes) {
      const bool needed = volume_of(x) < target_run || (wasteful() && std::abs(axis.*source) != 1);
      (y.empty() && needed ? x : y).push_back(axis);
    }
    sort_by_stride(y, source);
    if (volume_of(y) < tile / target_run) {
      x = axes;
      y.clear();
    }
  }
  Plane plane{.x = add(x), .y = add(y)};
  plane.x_tile = static_cast<std::uint32_t>(y.empty() ? tile : target_run);
  plane.y_tile = static_cast<std::uint32_t>(tile / plane.x_tile);
  plane.x_tiles = static_cast<std::uint32_t>(ceil_div(plane.x.volume, plane.x_tile));
  plane.tiles = plane.x_tiles * static_cast<std::uint32_t>(ceil_div(plane.y.volume, plane.y_tile));
  return plane;
}

bool has_unit_stride(const Axes& axes, StrideOf tensor) {
  return std::ranges::any_of(axes, [&](const Axis& axis) { return std::abs(axis.*tensor) == 1; });
}

Index contiguous_run(const Axes& axes, StrideOf tensor) {
  Index run = 1;
  for (const Axis& axis : axes) {
    if (std::abs(axis.*tensor) != run) break;
    run *= axis.extent;
  }
  return run;
}

void make_result_dense(Groups& groups) {
  std::vector<Axis*> kept;
  for (Axes* group : {&groups.m, &groups.n, &groups.batch}) {
    for (Axis& axis : *group) kept.push_back(&axis);
  }
  std::ranges::sort(kept, {}, [](const Axis* axis) { return std::abs(axis->c); });
  Index dense = 1;
  for (Axis* axis : kept) {
    axis->c = dense;
    dense *= axis->extent;
  }
}

Axes with_operands_swapped(Axes axes) {
  for (Axis& axis : axes) std::swap(axis.a, axis.b);
  return axes;
}

}  // namespace einfold::gpu
