#include "linalg/grid.h"

namespace einfold::linalg {

Index Grid::local_row(Index matrix_row) const {
  if (rows == 1) return matrix_row;
  const Index cycle = rows * tile_rows;
  return (matrix_row / cycle * tile_rows) +
         std::clamp<Index>((matrix_row % cycle) - (row * tile_rows), 0, tile_rows);
}

Index Grid::matrix_row(Index local) const {
  return (((local / tile_rows * rows) + row) * tile_rows) + (local % tile_rows);
}

Index Grid::most_rows(Index count) const {
  Grid first = *this;
  first.row = 0;
  return first.local_row(count);
}

std::vector<int> Grid::row_from(int grid_column) const {
  std::vector<int> ranks(columns);
  for (int i = 0; i < columns; ++i) ranks[i] = rank_at(row, (grid_column + i) % columns);
  return ranks;
}

std::vector<int> Grid::column_from(int grid_row) const {
  std::vector<int> ranks(rows);
  for (int i = 0; i < rows; ++i) ranks[i] = rank_at((grid_row + i) % rows, column);
  return ranks;
}

}  // namespace einfold::linalg
