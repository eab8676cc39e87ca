// A view of a matrix or a batch: like a three-axis TensorView, but with no heap allocation. A
// "home" is where a matrix is stored between uses: host memory, a file or a GPU.
#pragma once

#include "base/dense.h"
#include "runtime/dispatcher.h"
#include "store/storage.h"

namespace einfold::linalg {

// Owns nothing, and is cheap to copy. Strides are in elements. The storage is null in a dry run.
struct Matrix {
  Storage storage{};  // the device of a file is {Place::file}
  Index offset = 0;   // bytes from the start of the storage
  DType dtype = DType::float64;
  Index rows = 0;
  Index columns = 0;
  Index row_stride = 1;
  Index column_stride = 0;
  Index members = 1;
  Index member_stride = 0;
  bool conjugated = false;
  int owner = 0;  // tells the caller's tensors apart, even in a dry run with no addresses

  bool empty() const { return elements() == 0; }
  Index elements() const { return rows * columns * members; }
  Index bytes() const { return elements() * size_of(dtype); }
  bool is_complex() const { return kind_of(dtype) == Kind::complex; }
  bool is_column_major() const;
  bool is_row_major() const { return !is_column_major() && t().is_column_major(); }
  bool is_same_view(const Matrix& other) const;

  // Counts that reach past the edge are cut to it.
  Matrix block(Index row, Index column, Index row_count, Index column_count) const;
  Matrix row_range(Index first, Index count = size_limit) const {
    return block(first, 0, count, columns);
  }
  Matrix column_range(Index first, Index count = size_limit) const {
    return block(0, first, rows, count);
  }
  Matrix from(Index row, Index column) const { return block(row, column, rows, columns); }
  Matrix member_range(Index first, Index count = 1) const;

  Matrix t() const;
  Matrix conj() const;
  Matrix h() const { return t().conj(); }
  Matrix diagonal() const;  // as a column

  // A column, `count` times side by side.
  Matrix repeated(Index count) const;

  // A dense column-major matrix of another shape that starts at the same place.
  Matrix reshaped(Index row_count, Index column_count, Index member_count = 1) const;

  std::byte* address() const;  // null for a file, and in a dry run
  DenseOperand operand() const;
  Footprint footprint(bool is_written) const;

  // Host memory is only safe to touch between Session::wait() and the next operation on it.
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(address());
  }
};

// A dense column-major view of host memory.
Matrix host_matrix(void* data, DType dtype, Index rows, Index columns = 1, Index members = 1);

double epsilon_of(DType dtype);
DType double_type_of(DType dtype);  // float64 or complex128

}  // namespace einfold::linalg
