// Tensors that rest packed between stages, and the time that a tile of one takes to move.
#pragma once

#include "contract/schedule/piece.h"
#include "machine/machine.h"
#include "store/packed_array.h"

namespace einfold {

// An intermediate of which a tier holds only the distinct elements.
struct PackedIntermediate {
  Shape shape;
  Symmetry symmetry;
  DType dtype;
  int storage;   // of the tier
  Index offset;  // there, in bytes

  PackedArray array_in(std::span<const Storage> storages) const;
};

// By which an intermediate can be packed. A packed tensor has no conjugation or companions.
std::vector<LabelGroup> packable_groups(const Value& value);

double distinct_elements(const Labels& labels, std::span<const LabelGroup> groups,
                         std::span<const Index> extents);

// Moves each group's labels next to its first one.
Labels with_groups_adjacent(const Labels& labels, std::span<const LabelGroup> groups);

// The groups as places in `labels`, where they are adjacent.
Symmetry symmetry_on_axes(const Labels& labels, std::span<const LabelGroup> groups);

// The home of an intermediate that has these labels, with its groups adjacent.
Home packed_home(const Job& job, const Labels& labels, PackedLayout layout, int storage);

// The host's time to copy `elements` of a value whose home is packed. `blocks` has the tile's
// extent along each of the value's labels.
double packing_seconds(const Value& value, std::span<const double> blocks, double elements,
                       std::span<const Index> extents, const Machine& machine);

}  // namespace einfold
