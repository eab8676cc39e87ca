#include "device/cpu/boxes.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace einfold::cpu {
namespace {

// An axis with a short last box doubles the number of shapes, and each shape has its own tables.
constexpr int max_ragged_axes = 2;

// The side of the largest square that is transposed in registers.
constexpr Index square_side = 8;

// Runs are kept in proportion to the root of their tensors' traffic. The shortest grows first.
double weighted_run(const Axis& axis, Index side, const Traffic& traffic) {
  double shortest = std::numeric_limits<double>::max();
  for (const auto& [stride, elements] :
       {std::pair{axis.a, traffic.a}, std::pair{axis.b, traffic.b}, std::pair{axis.c, traffic.c}}) {
    if (stride == 0 || elements == 0) continue;
    shortest =
        std::min(shortest, static_cast<double>(side * std::abs(stride)) / std::sqrt(elements));
  }
  return shortest;
}

Index unit_of(const Axes& axes, size_t i, Index first_unit) {
  if (i == 0 && first_unit > 1) return first_unit;
  return axes[i].a == 1 || axes[i].b == 1 || axes[i].c == 1 ? square_side : 1;
}

}  // namespace

Boxes::Boxes(Axes axes, Index most, const Traffic& traffic, Index unit)
    : axes_(std::move(axes)), sides_(axes_.size(), 1) {
  if (volume_of(axes_) <= most) {
    std::ranges::transform(axes_, sides_.begin(), &Axis::extent);
  } else if (!axes_.empty()) {
    grow(most, traffic, unit);
    even_out(unit);
  }
  lay_grid();
}

Boxes Boxes::part(bool summed) const {
  Boxes some;
  for (size_t i = 0; i < axes_.size(); ++i) {
    if ((axes_[i].c == 0) != summed) continue;
    some.axes_.push_back(axes_[i]);
    some.sides_.push_back(sides_[i]);
  }
  some.lay_grid();
  return some;
}

void Boxes::lay_grid() {
  for (size_t i = 0; i < axes_.size(); ++i) {
    const Axis& axis = axes_[i];
    const Index side = sides_[i];
    volume_ *= side;
    if (side == axis.extent) continue;
    grid_.push_back({ceil_div(axis.extent, side), side * axis.a, side * axis.b, side * axis.c});
    ragged_bits_.push_back(axis.extent % side == 0 ? 0 : 1 << ragged_count_++);
  }
  count_ = volume_of(grid_);
}

void Boxes::grow(Index most, const Traffic& traffic, Index unit) {
  Index volume = sides_[0] = std::max<Index>(std::min({unit, axes_[0].extent, most}), 1);
  std::vector<bool> done(axes_.size());
  for (;;) {
    size_t next = axes_.size();
    const auto run = [&](size_t i) { return weighted_run(axes_[i], sides_[i], traffic); };
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (!done[i] && (next == axes_.size() || run(i) < run(next))) next = i;
    }
    if (next == axes_.size()) return;
    const Index others = volume / sides_[next];
    const Index extent = axes_[next].extent;
    const Index step = unit_of(axes_, next, unit);
    // An axis that is nearly whole is taken whole, rather than in a long and a short piece.
    Index side = std::min(extent < 3 * sides_[next] ? extent : 2 * sides_[next], most / others);
    if (side < extent && side > step) side = round_down(side, step);
    done[next] = side <= sides_[next];
    sides_[next] = std::max(side, sides_[next]);
    volume = others * sides_[next];
  }
}

void Boxes::even_out(Index unit) {
  int ragged = 0;
  for (size_t i = 0; i < axes_.size(); ++i) {
    const Index extent = axes_[i].extent;
    Index& side = sides_[i];
    const Index even = ceil_div(extent, ceil_div(extent, side));
    side = std::min(side, round_up(even, unit_of(axes_, i, unit)));
    if (extent % side == 0 || ++ragged <= max_ragged_axes) continue;
    while (extent % side != 0) --side;
  }
}

Boxes::Box Boxes::operator[](Index number) const {
  Box box;
  for (size_t i = 0; i < grid_.size(); ++i) {
    const Axis& step = grid_[i];
    const Index digit = number % step.extent;
    number /= step.extent;
    box.origin.a += digit * step.a;
    box.origin.b += digit * step.b;
    box.origin.c += digit * step.c;
    if (digit == step.extent - 1) box.shape |= ragged_bits_[i];
  }
  return box;
}

Axes Boxes::shape(int number) const {
  Axes box;
  for (size_t i = 0; i < axes_.size(); ++i) {
    Axis axis = axes_[i];
    const Index rest = axis.extent % sides_[i];
    axis.extent = rest != 0 && number % 2 != 0 ? rest : sides_[i];
    if (rest != 0) number /= 2;
    if (axis.extent > 1) box.push_back(axis);
  }
  return box;
}

std::vector<Offsets> positions_of(std::span<const Axis> axes) {
  std::vector<Offsets> positions(volume_of(axes));
  Odometer position(axes);
  for (Offsets& offsets : positions) {
    offsets = *position;
    position.advance();
  }
  return positions;
}

}  // namespace einfold::cpu
