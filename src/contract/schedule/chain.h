// What a tiling means for a chain: the steps from a sparse operand up to the first dense value.
//
// The chain is one operation, which takes the entries of its tile in chunks. So its buffers have
// whatever size suits the cache and the budget, and no pattern of entries can overflow them.
#pragma once

#include "contract/schedule/piece.h"
#include "contract/schedule/tiling.h"
#include "machine/machine.h"
#include "path/structure.h"

namespace einfold {

struct Problem;

class Chain {
 public:
  static std::vector<Chain> all_in(const Problem& problem);

  // The operand, the semi-sparse values, and the dense top. A *tier* is a place in this list.
  const std::vector<int>& values() const { return values_; }
  int top() const { return values_.back(); }
  int sparse_labels(int tier) const { return tiers_[tier].sparse_labels; }

  // For a chain that runs inside the first `depth` loops.
  void arrange(const Tiling& tiling, int depth);

  // The buffer of a semi-sparse value holds this many fibres, of this many elements.
  double most_fibres(int tier) const { return tiers_[tier].most_fibres; }
  double row(int tier) const { return tiers_[tier].row; }

  // The operand's buffer holds one chunk's tree of fibres, and the trees that are kept for later
  // iterations. Those last until one of the outermost lasting_loops() moves.
  double chunk_bytes() const { return chunk_bytes_; }
  double kept_bytes() const { return kept_bytes_; }
  int lasting_loops() const { return lasting_loops_; }

  // The step that makes a tier, on the mean tile.
  LevelWork work(int tier) const;
  double chunks() const;

  // Of the mean tile's tree, and how often one is built if a device runs the chain `runs` times.
  double tree_bytes() const { return tree_bytes_; }
  double tree_seconds() const;
  double builds(double runs) const;

 private:
  struct Tier {
    int sparse_labels;
    int lists = 0;      // of indices, in the tree
    double fibres = 0;  // in the mean tile
    double most_fibres = 0;
    double row = 0;
  };

  Chain(const Problem& problem, std::vector<int> values, int chains);

  const Value& value(int tier) const;
  double mean_row(const Labels& labels) const;
  void size_trees(const Tiling& tiling, int depth);

  const Problem* problem_;
  std::vector<int> values_;
  double memory_;  // of the stage, for each of its chains
  std::vector<Tier> tiers_;

  std::vector<Loop> loops_;  // around the chain
  double tiles_ = 1;         // of the operand
  double searches_ = 0;      // past the entries beside the mean tile
  double tree_bytes_ = 0;
  double chunk_bytes_ = 0;
  double kept_bytes_ = 0;
  double kept_share_ = 0;
  int lasting_loops_ = 0;
};

}  // namespace einfold
