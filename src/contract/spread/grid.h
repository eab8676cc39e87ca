// The loop nest of the ranks: how a phase is cut into cells, and who runs each.
#pragma once

#include "runtime/box.h"

namespace einfold {

// No job would finish more, and their numbers cannot overflow.
inline constexpr Index most_cells = Index{1} << 40;

// A label's range is cut into ways, for different ranks, and each way into rounds.
struct Cut {
  Label label;
  std::vector<Index> edges;  // of the ways, from 0 to the extent
  Index rounds = 1;

  Index ways() const { return std::ssize(edges) - 1; }
  Index widest_way() const;
};

// In wave t, rank r runs the cell numbered t * active + r. So the cells that are done are always
// the first ones, however many ranks did them. Boxes here have a dimension for every label of the
// job.
struct Grid {
  std::vector<Cut> cuts{};
  int active = 1;

  Index ways() const;
  Index rounds() const;
  Index cells() const { return ways() * rounds(); }
  Index waves() const { return ceil_div(cells(), active); }

  // Each rank stays within one way.
  bool is_aligned() const { return ways() == active; }

  const Cut* find(Label label) const;
  Box way(Index number, const Shape& extents) const;
  Box cell(Index number, const Shape& extents) const;  // it may be empty
  Shape largest_cell(Shape extents) const;

  // With `factor` times as many ways or rounds in a label, or nothing if that is too short.
  std::optional<Grid> with_ways(Label label, Index extent, Index factor) const;
  std::optional<Grid> with_rounds(Label label, Index extent, Index factor) const;
};

// The dimensions of those labels.
Box project(const Box& box, const Labels& labels);

}  // namespace einfold
