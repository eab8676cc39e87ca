// A view of a matrix that is spread over the ranks, and work on this rank's patches of it.
#pragma once

#include "linalg/session.h"

namespace einfold::linalg::spmd {

struct Patch {
  Index row, column;
  Matrix matrix;  // at any home
};

// Only the patches differ among the ranks. They need not cover the matrix.
struct Sharded {
  DType dtype = DType::float64;
  Index rows = 0;
  Index columns = 0;
  std::vector<Patch> patches{};
  bool is_replicated = false;  // every rank can read all of it
  bool conjugated = false;     // only on the source of Team::move(), which conjugates the target

  // Bounds on the shape of any rank's patch, which are the same on all ranks.
  Index patch_rows = size_limit;
  Index patch_columns = size_limit;

  static Sharded replicated(const Matrix& matrix);

  bool empty() const { return rows == 0 || columns == 0; }

  // These views work as Matrix's do.
  Sharded block(Index row, Index column, Index row_count, Index column_count) const;
  Sharded row_range(Index first, Index count = size_limit) const {
    return block(first, 0, count, columns);
  }
  Sharded column_range(Index first, Index count = size_limit) const {
    return block(0, first, rows, count);
  }
  Sharded t() const;
  Sharded conj() const;
  Sharded h() const { return t().conj(); }

  void add_patch(Index row, Index column, const Matrix& matrix);

  // A patch that takes no memory, and can only be read.
  void add_zeros(Index row, Index column, Index row_count, Index column_count);
};

// These functions change this rank's patches on the host: too few flops to be worth a GPU.
void fill_patches(Session& session, const Sharded& matrix, double value);
void conjugate_patches(Session& session, const Sharded& matrix);
void scale_patches(Session& session, const Sharded& matrix, double factor);
void weigh_patch_rows(Session& session, const Sharded& matrix, std::span<const double> weights);
void write_column(Session& session, std::span<const double> values, const Sharded& column);

}  // namespace einfold::linalg::spmd
