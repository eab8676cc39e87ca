// Multiplies a packed block of a by one of b, tile by tile, straight into the strided c.
#pragma once

#include "device/cpu/block_copy.h"
#include "device/cpu/blocking.h"

namespace einfold::cpu {

// The rows of c that one panel of a gives.
struct RowPanel {
  Index vector_count = 0;
  bool whole_vectors = false;  // so that tiles go from registers to c, and not through a buffer
  Moves vectors;
  std::vector<std::pair<size_t, Moves>> pieces;  // by the logarithm of their size
  std::vector<Index> lines;
};

// Multiplies packed blocks, with a table of offsets into c for each shape of box.
class BlockProduct {
 public:
  struct Block {
    std::byte* a;
    std::byte* b;
    std::byte* c;
    int batch_shape, m_shape, n_shape, k_shape;
    bool accumulate;
  };

  explicit BlockProduct(const Blocking& blocking);

  // Multiplies one block, and prefetches the cache lines of `next` along the way.
  void operator()(const Block& block, Lookahead next) const {
    (*this)(block, depths_[block.k_shape], next);
  }
  void operator()(const Block& block, Index terms, Lookahead next) const;  // only its first terms

 private:
  void multiply_tile(Tile tile, const RowPanel& rows, std::span<const Move> columns) const;

  const Isa* isa_;
  const TileKernels* kernels_;
  Index panel_columns_;
  Index a_step_, b_step_;    // from one term to the next
  Index a_bytes_, b_bytes_;  // from one matrix to the next
  Index most_depth_;
  bool columns_first_ = false;
  Moves buffer_vectors_, buffer_columns_;
  std::vector<Moves> matrices_;
  std::vector<std::vector<RowPanel>> rows_;
  std::vector<Moves> columns_;
  std::vector<Index> depths_;
};

}  // namespace einfold::cpu
