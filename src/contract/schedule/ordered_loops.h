// Loops that visit only the distinct tiles of a symmetric result.
//
// Labels of a group that are cut into the same blocks put their loops in order. A tile is visited
// if the numbers of its blocks do not rise along any order. Every other tile is an image of such a
// one.
#pragma once

#include <array>

#include "contract/schedule/tiling.h"
#include "expr/symmetry.h"

namespace einfold {

using LoopPair = std::array<int, 2>;

// Where a visited tile is stored once more, if the result's home is not packed.
struct TileImage {
  std::vector<std::array<Label, 2>> moves{};  // the first label takes the place of the second
  bool conjugates = false;

  // If two of these loops are at the same block, the tile or another image already covers this one.
  std::vector<LoopPair> reversed{};
};

// The visited tiles in which certain ordered loops are at the same block. Such a tile is itself
// symmetric in their labels.
struct Diagonal {
  std::vector<Labels> runs{};  // of labels at one block
  double share = 1;            // of the visited tiles

  // Only the first run of an order can be at the last block, which may be short. For each order,
  // that run and the share of the tiles in which it is there.
  std::vector<std::pair<Labels, double>> at_last{};
};

class OrderedLoops {
 public:
  OrderedLoops() = default;
  OrderedLoops(std::span<const LabelGroup> groups, const Tiling& tiling);

  bool empty() const { return orders_.empty(); }
  bool visits(std::span<const Index> blocks) const;  // the number of each loop's block

  // The visited share of the positions of the outermost `depth` loops.
  double share(const Tiling& tiling, int depth) const;

  double visited_units(const Tiling& tiling) const {
    return std::round(tiling.units() * share(tiling, tiling.output_loops));
  }

  // The first unit before which this many are visited.
  Index unit_after(const Tiling& tiling, Index visited) const;

  // The kinds of tile of the outermost `depth` loops, and the number of the kind at these blocks.
  // In the first kind each run is one label.
  std::vector<Diagonal> diagonals(const Tiling& tiling, int depth) const;
  int diagonal_at(std::span<const Index> blocks, int depth) const;

  double image_count() const;
  std::vector<TileImage> images() const;

 private:
  struct Order {
    LabelGroup group;        // only its ordered labels
    std::vector<int> loops;  // of those
  };
  std::vector<Order> orders_;
};

}  // namespace einfold
