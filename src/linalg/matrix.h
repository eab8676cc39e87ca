// The runtime's tensor view with three axes: rows, columns, and the members of a batch. A "home" is
// where a matrix is stored between uses: host memory, a file, a GPU, or the ranks together.
#pragma once

#include "base/dense.h"
#include "runtime/box.h"
#include "runtime/dispatcher.h"

namespace einfold::linalg {

struct Shards;

// Owns nothing, and is cheap to copy. The device of a file is {Place::file}.
struct Matrix : BasicTensorView<std::array<Index, 3>> {
  Matrix() : Matrix({}, DType::float64, 0, 0) {}

  // Dense and column-major.
  Matrix(const Storage& start, DType type, Index rows, Index columns, Index members = 1)
      : BasicTensorView{{{}, {rows, columns, members}}, start, type, {1, rows, rows * columns}} {}

  bool conjugated = false;
  const Shards* shards = nullptr;  // in place of the storage: see linalg/team.h

  Index rows() const { return box.extents[0]; }
  Index columns() const { return box.extents[1]; }
  Index members() const { return box.extents[2]; }
  Index row_stride() const { return strides[0]; }
  Index column_stride() const { return strides[1]; }

  // Where a block starts in the matrix that it was cut from. at() gives it another such position.
  Index row() const { return box.origin[0]; }
  Index column() const { return box.origin[1]; }
  Matrix at(Index top, Index left) const;

  bool empty() const { return elements() == 0; }
  Index elements() const { return rows() * columns() * members(); }
  Index bytes() const { return elements() * size_of(dtype); }
  bool is_complex() const { return kind_of(dtype) == Kind::complex; }
  bool is_sharded() const { return shards != nullptr; }
  bool is_column_major() const;
  bool is_row_major() const { return !is_column_major() && t().is_column_major(); }
  bool is_same_view(const Matrix& other) const;

  // Counts that reach past the edge are cut to it.
  Matrix block(Index top, Index left, Index row_count, Index column_count) const;
  Matrix row_range(Index first, Index count = size_limit) const {
    return block(first, 0, count, columns());
  }
  Matrix column_range(Index first, Index count = size_limit) const {
    return block(0, first, rows(), count);
  }
  Matrix from(Index top, Index left) const { return block(top, left, rows(), columns()); }
  Matrix member_range(Index first, Index count = 1) const;

  Matrix t() const;
  Matrix conj() const;
  Matrix h() const { return t().conj(); }
  Matrix diagonal() const;  // as a column

  // A column, `count` times side by side.
  Matrix repeated(Index count) const;

  // A batch of `count` such matrices, `stride` elements apart.
  Matrix batched(Index count, Index stride) const;

  // A dense column-major matrix of another shape that starts at the same place.
  Matrix reshaped(Index row_count, Index column_count, Index member_count = 1) const {
    return {storage, dtype, row_count, column_count, member_count};
  }

  DenseOperand operand() const;
  Footprint footprint(bool is_written) const;

  // Host memory is only safe to touch between Session::wait() and the next operation on it.
  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(storage.memory);
  }
};

// A dense column-major view of host memory.
inline Matrix host_matrix(void* data, DType dtype, Index rows, Index columns = 1,
                          Index members = 1) {
  return {{static_cast<std::byte*>(data)}, dtype, rows, columns, members};
}

// A dry run has no addresses. This storage is far from that of any other number, and from a Stack.
inline Storage placeholder(Index number) { return {.file_offset = -((number + 1) << 58)}; }

double epsilon_of(DType dtype);
DType double_type_of(DType dtype);  // float64 or complex128

}  // namespace einfold::linalg
