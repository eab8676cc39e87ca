// Views of a dense call's operands. With strides of any sign, one kernel serves both sides, both
// triangles and every transposition.
#pragma once

#include <utility>

#include "base/dense.h"

namespace einfold::gpu::portable {

using Matrix = DenseOperand;

inline Matrix block(Matrix a, Index row, Index column, Index rows, Index columns) {
  const Index offset = (row * a.row_stride) + (column * a.column_stride);
  a.data = static_cast<std::byte*>(a.data) + (offset * size_of(a.dtype));
  a.rows = rows;
  a.columns = columns;
  return a;
}

// All that is below and to the right of an element, with it.
inline Matrix from(const Matrix& a, Index row, Index column) {
  return block(a, row, column, a.rows - row, a.columns - column);
}

inline Matrix transpose(Matrix a) {
  std::swap(a.rows, a.columns);
  std::swap(a.row_stride, a.column_stride);
  return a;
}

inline Matrix adjoint(Matrix a) {
  a.conjugated = !a.conjugated;
  return transpose(a);
}

inline Matrix upside_down(const Matrix& a) {
  Matrix turned = block(a, a.rows - 1, 0, a.rows, a.columns);
  turned.row_stride = -a.row_stride;
  return turned;
}

inline Matrix diagonal(Matrix a) {
  a.rows = a.rows < a.columns ? a.rows : a.columns;
  a.columns = 1;
  a.row_stride += a.column_stride;
  return a;
}

// A column, side by side with itself.
inline Matrix repeated(Matrix column, Index count) {
  column.columns = count;
  column.column_stride = 0;
  return column;
}

// Column-major, with its members end to end.
inline Matrix matrix_at(void* memory, DType dtype, Index rows, Index columns) {
  return {memory, rows, columns, 1, rows, rows * columns, dtype};
}

// What follows the last member of such a matrix.
inline void* end_of(const Matrix& a, Index members) {
  return a.member<std::byte>(members * size_of(a.dtype));
}

}  // namespace einfold::gpu::portable
