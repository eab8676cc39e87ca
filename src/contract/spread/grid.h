// The loop nest of the ranks: how a phase is cut into cells, and who runs each.
#pragma once

#include "runtime/box.h"

namespace einfold {

// No job would finish more cells, and the limit keeps cell numbers from overflowing.
inline constexpr Index most_cells = Index{1} << 40;

// A label's range is cut into ways, which run in parallel, and each way into successive rounds.
struct Cut {
  Label label;
  std::vector<Index> edges;  // of the ways, from 0 to the extent
  Index rounds = 1;

  Index ways() const { return std::ssize(edges) - 1; }
  Index widest_way() const;
};

// In wave t, rank r runs cell t * active + r. So the finished cells are always a prefix, whatever
// the number of ranks. Boxes here have a dimension for every label of the job.
struct Grid {
  std::vector<Cut> cuts{};
  int active = 1;

  Index ways() const;
  Index rounds() const;
  Index cells() const { return ways() * rounds(); }
  Index waves() const { return ceil_div(cells(), active); }

  // Whether each rank stays within one way.
  bool is_aligned() const { return ways() == active; }

  const Cut* find(Label label) const;
  Box way(Index number, const Shape& extents) const;
  Box cell(Index number, const Shape& extents) const;  // the box may be empty
  Shape largest_cell(Shape extents) const;

  // A copy with `factor` times the ways or rounds in `label`. Nothing if that cut is too fine.
  std::optional<Grid> with_ways(Label label, Index extent, Index factor) const;
  std::optional<Grid> with_rounds(Label label, Index extent, Index factor) const;
};

}  // namespace einfold
