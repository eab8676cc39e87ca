// Ranks in rows and columns, to which a matrix is dealt block-cyclically.
//
// Block k of columns goes to the grid's column k modulo `columns`, and tile i of its rows to the
// grid's row i modulo `rows`. A rank stores its tiles of a block one above the other, and numbers
// those *local* rows from 0. On a grid of one row, local rows are the matrix's own.
#pragma once

#include <algorithm>
#include <vector>

#include "base/span.h"

namespace einfold::linalg {

struct Grid {
  int rows = 1;
  int columns = 1;
  int row = 0;     // this rank's
  int column = 0;  // this rank's, or -1 if the grid leaves it out
  Index tile_rows = size_limit;

  int rank_at(int grid_row, int grid_column) const { return (grid_row * columns) + grid_column; }
  int row_of(Index matrix_row) const { return static_cast<int>(matrix_row / tile_rows % rows); }
  int column_of(Index block) const { return static_cast<int>(block % columns); }
  bool has_row(Index matrix_row) const { return row_of(matrix_row) == row; }
  bool has_block(Index block) const { return column_of(block) == column; }

  // The rank that has a block's tile on the diagonal.
  int owner(Index block) const { return rank_at(static_cast<int>(block % rows), column_of(block)); }

  // How many of this rank's rows lie above a row of the matrix.
  Index local_row(Index matrix_row) const;
  Span local_rows(Index first, Index count) const {
    return {local_row(first), local_row(first + count)};
  }
  Index matrix_row(Index local) const;

  // The most that any rank has of `count` rows that begin with a tile.
  Index most_rows(Index count) const;

  // The ranks of this rank's row or column, in a ring that starts at the given place.
  std::vector<int> row_from(int grid_column) const;
  std::vector<int> column_from(int grid_row) const;
};

}  // namespace einfold::linalg
