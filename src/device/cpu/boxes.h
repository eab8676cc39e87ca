// Cuts some axes into boxes that cover long runs of memory in every tensor at once.
#pragma once

#include "base/axes.h"

namespace einfold::cpu {

// How much a long run in each tensor is worth, as the elements that pass through it. 0 for none.
struct Traffic {
  double a = 0, b = 0, c = 0;
};

class Boxes {
 public:
  struct Box {
    Offsets origin;
    int shape = 0;
  };

  Boxes() = default;

  // A box holds at most `most` positions. Its first side is, if possible, a multiple of `unit`.
  Boxes(Axes axes, Index most, const Traffic& traffic, Index unit = 1);

  Index count() const { return count_; }
  Index volume() const { return volume_; }
  Box operator[](Index number) const;

  // Boxes at the far edges are smaller. Shape 0 is the whole box.
  int shape_count() const { return 1 << ragged_count_; }
  Axes shape(int number) const;

  // The same boxes over only the summed axes (those that c lacks), or only the other axes.
  Boxes part(bool summed) const;

 private:
  void grow(Index most, const Traffic& traffic, Index unit);
  void even_out(Index unit);
  void lay_grid();

  Axes axes_;
  std::vector<Index> sides_;
  Axes grid_;                     // the steps from box to box
  std::vector<int> ragged_bits_;  // for each axis of the grid, its bit in a shape's number, or 0
  int ragged_count_ = 0;
  Index count_ = 1;
  Index volume_ = 1;
};

// The offsets of every position, with the first axis fastest.
std::vector<Offsets> positions_of(std::span<const Axis> axes);

}  // namespace einfold::cpu
