#include "linalg/ranks/sharded.h"

#include <algorithm>

#include "linalg/routines.h"
#include "linalg/tiles.h"

namespace einfold::linalg::spmd {
namespace {

constexpr Index revised_bytes = 32 * MiB;

using Revision = std::function<void(const Matrix& tile, Index row)>;

// Calls `revise` on each patch in host memory. A patch elsewhere is copied in and back by tiles.
void revise_patches(Session& session, const Sharded& matrix, const Revision& revise) {
  Worker& host = session.host();
  for (const Patch& patch : matrix.patches) {
    if (patch.matrix.row_stride == 0 && patch.matrix.column_stride == 0) continue;  // zeros
    if (host.holds(patch.matrix)) {
      revise(patch.matrix, patch.row);
      continue;
    }
    const bool flips = patch.matrix.is_row_major();
    const Matrix home = flips ? patch.matrix.t() : patch.matrix;
    const Index room =
        std::max<Index>(std::min(host.available() / 4, revised_bytes) / size_of(home.dtype), 1);
    const Index height = std::min(home.rows, room);
    for (Index j = 0; j < home.columns; j += room / height) {
      for (Index i = 0; i < home.rows; i += height) {
        const Scope scope(session);
        const Matrix place = home.block(i, j, height, room / height);
        const Matrix tile = copy_of(host, place, home.dtype);
        revise(flips ? tile.t() : tile, patch.row + (flips ? j : i));
        host.copy(tile, place);
      }
    }
  }
}

}  // namespace

Sharded Sharded::replicated(const Matrix& matrix) {
  Sharded whole{matrix.dtype, matrix.rows, matrix.columns, {}, true};
  whole.add_patch(0, 0, matrix);
  return whole;
}

Sharded Sharded::block(Index row, Index column, Index row_count, Index column_count) const {
  Sharded view = *this;
  view.rows = std::max<Index>(std::min(row_count, rows - row), 0);
  view.columns = std::max<Index>(std::min(column_count, columns - column), 0);
  view.patches.clear();
  for (const Patch& patch : patches) {
    const Index top = std::max(patch.row, row);
    const Index left = std::max(patch.column, column);
    view.add_patch(top - row, left - column,
                   patch.matrix.block(top - patch.row, left - patch.column, row + view.rows - top,
                                      column + view.columns - left));
  }
  return view;
}

Sharded Sharded::t() const {
  Sharded view = *this;
  std::swap(view.rows, view.columns);
  std::swap(view.patch_rows, view.patch_columns);
  for (Patch& patch : view.patches) patch = {patch.column, patch.row, patch.matrix.t()};
  return view;
}

Sharded Sharded::conj() const {
  Sharded view = *this;
  view.conjugated = kind_of(dtype) == Kind::complex && !conjugated;
  return view;
}

void Sharded::add_patch(Index row, Index column, const Matrix& matrix) {
  if (!matrix.empty()) patches.push_back({row, column, matrix});
}

void Sharded::add_zeros(Index row, Index column, Index row_count, Index column_count) {
  static Scalar zero;
  Matrix zeros = host_matrix(&zero, dtype, row_count, column_count);
  zeros.row_stride = zeros.column_stride = 0;
  add_patch(row, column, zeros);
}

void fill_patches(Session& session, const Sharded& matrix, double value) {
  for (const Patch& patch : matrix.patches) fill_home(session, patch.matrix, value);
}

void conjugate_patches(Session& session, const Sharded& matrix) {
  revise_patches(session, matrix,
                 [&](const Matrix& tile, Index) { add(session.host(), 1, tile.conj(), 0, tile); });
}

void scale_patches(Session& session, const Sharded& matrix, double factor) {
  if (factor == 1 && !session.dry()) return;  // a dry run cannot know the factor
  revise_patches(session, matrix,
                 [&](const Matrix& tile, Index) { scale(session.host(), tile, factor); });
}

void weigh_patch_rows(Session& session, const Sharded& matrix, std::span<const double> weights) {
  revise_patches(session, matrix, [&](const Matrix& tile, Index row) {
    const Scope scope(session);
    const Matrix factors = session.host().allocate(real_type_of(tile.dtype), tile.rows);
    session.host().send(&weights[row], DType::float64, factors);
    scale_rows(session.host(), tile, factors);
  });
}

void write_column(Session& session, std::span<const double> values, const Sharded& column) {
  for (const Patch& patch : column.patches) {
    session.host().send(&values[patch.row], DType::float64, patch.matrix);
  }
}

}  // namespace einfold::linalg::spmd
