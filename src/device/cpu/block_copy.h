// Copies a block in the widest pieces possible. Each offset is a row's plus a column's.
#pragma once

#include <vector>

#include "base/axes.h"
#include "device/cpu/isa.h"
#include "device/cpu/lookahead.h"

namespace einfold::cpu {

using Moves = std::vector<Move>;

// Pieces of 2^i bytes, at index i.
using Pieces = std::array<Moves, std::tuple_size_v<MovesBySize>>;

// Joins elements that follow each other on both sides into pieces of at most `widest` bytes. Where
// they may `overlap`, a run's last piece reaches back, so that all its pieces have one size.
Pieces join_pieces(std::span<const Move> elements, Index element_bytes, Index widest, bool overlap);

// One offset in each cache line that the moves touch on one `side`.
std::vector<Index> lines_of(std::span<const Move> moves, Index Move::* side, Index piece_bytes);

class BlockCopy {
 public:
  // Neighbours in the target are neighbours in `rows`. The source is read in its own order.
  BlockCopy(const Isa& isa, Index element_bytes, Moves rows, Moves columns);

  void operator()(const std::byte* source, std::byte* target) const {
    for (const PieceList& list : lists_) {
      list.function(source, target, {list.inner, list.outer});
    }
  }

  Lookahead look_at(const std::byte* source) const { return {source, inner_lines_, outer_lines_}; }

 private:
  struct PieceList {
    MoveFunction function;
    Moves inner, outer;
  };

  void add_list(MoveFunction function, Index piece_bytes, Moves inner, Moves outer);
  void add_copies(const Isa& isa, Moves rows, const Moves& columns);
  bool add_squares(const Isa& isa, size_t side, const Moves& rows, const Moves& columns);

  Index element_bytes_;
  std::vector<PieceList> lists_;
  std::vector<Index> inner_lines_, outer_lines_;  // of the largest list
};

// Copies every position of `box` from its place in a to its place in c.
BlockCopy box_copy(const Isa& isa, Index element_bytes, Axes box);

}  // namespace einfold::cpu
