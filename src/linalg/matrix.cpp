#include "linalg/matrix.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace einfold::linalg {

bool Matrix::is_column_major() const {
  return (rows <= 1 || row_stride == 1) && (columns <= 1 || column_stride >= rows);
}

bool Matrix::is_same_view(const Matrix& other) const {
  const auto identity = [](const Matrix& m) {
    return std::tie(m.owner, m.storage.memory, m.storage.device, m.offset, m.dtype, m.rows,
                    m.columns, m.row_stride, m.column_stride, m.members, m.conjugated);
  };
  return identity(*this) == identity(other);
}

Matrix Matrix::block(Index row, Index column, Index row_count, Index column_count) const {
  Matrix view = *this;
  view.rows = std::max<Index>(std::min(row_count, rows - row), 0);
  view.columns = std::max<Index>(std::min(column_count, columns - column), 0);
  if (!view.empty())
    view.offset += ((row * row_stride) + (column * column_stride)) * size_of(dtype);
  return view;
}

Matrix Matrix::member_range(Index first, Index count) const {
  Matrix view = *this;
  view.members = std::min(count, members - first);
  view.offset += first * member_stride * size_of(dtype);
  return view;
}

Matrix Matrix::t() const {
  Matrix view = *this;
  std::swap(view.rows, view.columns);
  std::swap(view.row_stride, view.column_stride);
  return view;
}

Matrix Matrix::conj() const {
  Matrix view = *this;
  view.conjugated = is_complex() && !conjugated;
  return view;
}

Matrix Matrix::diagonal() const {
  Matrix view = block(0, 0, std::min(rows, columns), 1);
  view.row_stride = row_stride + column_stride;
  return view;
}

Matrix Matrix::repeated(Index count) const {
  Matrix view = *this;
  view.columns = count;
  view.column_stride = 0;
  return view;
}

Matrix Matrix::reshaped(Index row_count, Index column_count, Index member_count) const {
  return {storage,   offset,       dtype,
          row_count, column_count, 1,
          row_count, member_count, row_count * column_count,
          false,     owner};
}

std::byte* Matrix::address() const {
  return storage.memory == nullptr ? nullptr : storage.memory + offset;
}

DenseOperand Matrix::operand() const {
  return {address(), rows, columns, row_stride, column_stride, member_stride, dtype, conjugated};
}

Footprint Matrix::footprint(bool is_written) const {
  const Index size = size_of(dtype);
  Reach reach;
  reach.extend(rows, row_stride);
  reach.extend(columns, column_stride);
  reach.extend(members, member_stride);
  const Index begin = offset + (reach.low * size);
  Footprint touched = Footprint::of(
      storage, {begin, empty() ? begin : offset + ((reach.high + 1) * size)}, is_written);
  const Matrix upright = is_row_major() ? t() : *this;
  const bool has_gaps = upright.columns > 1 && upright.column_stride > upright.rows;
  if (members == 1 && upright.is_column_major() && has_gaps) {
    touched.run = upright.rows * size;
    touched.pitch = upright.column_stride * size;
  }
  return touched;
}

Matrix host_matrix(void* data, DType dtype, Index rows, Index columns, Index members) {
  return Matrix{.storage = {static_cast<std::byte*>(data)}, .dtype = dtype}.reshaped(rows, columns,
                                                                                     members);
}

DType double_type_of(DType dtype) {
  return kind_of(dtype) == Kind::complex ? DType::complex128 : DType::float64;
}

double epsilon_of(DType dtype) {
  return real_type_of(dtype) == DType::float32 ? std::numeric_limits<float>::epsilon()
                                               : std::numeric_limits<double>::epsilon();
}

}  // namespace einfold::linalg
