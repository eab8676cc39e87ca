// Runs a chain's operation on one device: for each chunk of the tile's entries, one product for
// each level of the chunk's tree.
#pragma once

#include <map>

#include "contract/run/fibre_trees.h"
#include "contract/schedule/levels.h"
#include "runtime/queues.h"
#include "runtime/usage.h"

namespace einfold {

// One run of the operation.
struct ChainTile {
  std::span<const Index> extents;
  Index first;  // the offset of its first element in the sparse array
  Index era;    // trees are kept while this stays the same
  bool accumulates;
  std::function<std::byte*(const Access&)> address;
  std::byte* workspace;
};

class ChainRunner {
 public:
  // `trees` is the operation's buffer b.
  ChainRunner(const Op& op, const Program& program, const SparseArray& array, QueueSet& queues,
              std::span<std::byte> trees);

  // Returns the flops and the traffic.
  Figures run(const ChainTile& tile);

 private:
  // What whole tiles have in common, and each kind of ragged ones.
  struct Variant {
    std::vector<Index> extents;
    std::vector<LevelProduct> levels;
    TreeForm form;
  };

  // A tile's first trees, which stay on the device.
  struct Kept {
    std::vector<FibreTree> trees;
    Index next;  // where the rest of its entries are sought
    bool is_complete = false;
  };

  const Variant& variant_for(std::span<const Index> extents);
  Kept* kept_for(const ChainTile& tile, const Variant& variant);
  void for_each_tree(const ChainTile& tile, const Variant& variant,
                     const std::function<void(const FibreTree&)>& use);
  FibreTree write(TreeWriter& writer, Index bytes, std::byte* target);
  void multiply(const ChainTile& tile, const Variant& variant, const FibreTree& tree, bool adds);
  void clear_rows(const ChainTile& tile, Span rows) const;

  const Op& op_;
  const Program& program_;
  const SparseArray& array_;
  QueueSet& queues_;
  const Queue& queue_;
  std::span<std::byte> trees_;  // one chunk's, and then the kept ones
  std::vector<Variant> variants_;

  std::map<std::pair<Index, int>, Kept> kept_;  // by the tile's first offset, and its form
  Index era_ = 0;
  Index kept_bytes_ = 0;
  Index records_ = 0;  // of tiles and trees

  Index host_bytes_;  // for the records, and as many again for a tree on its way to a GPU
  std::vector<std::byte> upload_;
  Figures figures_;
};

}  // namespace einfold
