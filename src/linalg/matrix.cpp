#include "linalg/matrix.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace einfold::linalg {

bool Matrix::is_column_major() const {
  return (rows() <= 1 || row_stride() == 1) && (columns() <= 1 || column_stride() >= rows());
}

bool Matrix::is_same_view(const Matrix& other) const {
  const auto identity = [](const Matrix& m) {
    return std::tie(m.storage.memory, m.storage.file_offset, m.storage.file, m.storage.device,
                    m.storage.stripes, m.storage.packed, m.storage.sparse, m.shards, m.dtype,
                    m.box.extents, m.strides[0], m.strides[1], m.conjugated);
  };
  return identity(*this) == identity(other);
}

Matrix Matrix::at(Index top, Index left) const {
  Matrix view = *this;
  view.box.origin = {top, left, 0};
  return view;
}

Matrix Matrix::block(Index top, Index left, Index row_count, Index column_count) const {
  Matrix view = *this;
  view.narrow({{row() + top, column() + left, box.origin[2]},
               {std::max<Index>(std::min(row_count, rows() - top), 0),
                std::max<Index>(std::min(column_count, columns() - left), 0), members()}});
  return view;
}

Matrix Matrix::member_range(Index first, Index count) const {
  Matrix view = *this;
  view.narrow({{row(), column(), box.origin[2] + first},
               {rows(), columns(), std::min(count, members() - first)}});
  return view;
}

Matrix Matrix::t() const {
  Matrix view = *this;
  for (auto* indices : {&view.box.origin, &view.box.extents, &view.strides}) {
    std::swap((*indices)[0], (*indices)[1]);
  }
  return view;
}

Matrix Matrix::conj() const {
  Matrix view = *this;
  view.conjugated = is_complex() && !conjugated;
  return view;
}

Matrix Matrix::diagonal() const {
  Matrix view = block(0, 0, std::min(rows(), columns()), 1);
  view.strides[0] += column_stride();
  return view;
}

Matrix Matrix::repeated(Index count) const {
  Matrix view = *this;
  view.box.extents[1] = count;
  view.strides[1] = 0;
  return view;
}

Matrix Matrix::batched(Index count, Index stride) const {
  Matrix view = *this;
  view.box.extents[2] = count;
  view.strides[2] = stride;
  return view;
}

DenseOperand Matrix::operand() const {
  return {storage.memory, rows(), columns(), strides[0], strides[1], strides[2], dtype, conjugated};
}

Footprint Matrix::footprint(bool is_written) const {
  const Index size = size_of(dtype);
  Footprint touched = Footprint::of(storage, empty() ? Span{} : span_of(box.extents), is_written);
  const Matrix upright = is_row_major() ? t() : *this;
  const bool has_gaps = upright.columns() > 1 && upright.column_stride() > upright.rows();
  if (members() == 1 && upright.is_column_major() && has_gaps) {
    touched.run = upright.rows() * size;
    touched.pitch = upright.column_stride() * size;
  }
  return touched;
}

DType double_type_of(DType dtype) {
  return kind_of(dtype) == Kind::complex ? DType::complex128 : DType::float64;
}

double epsilon_of(DType dtype) {
  return real_type_of(dtype) == DType::float32 ? std::numeric_limits<float>::epsilon()
                                               : std::numeric_limits<double>::epsilon();
}

}  // namespace einfold::linalg
