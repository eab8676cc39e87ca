#include "device/cpu/block_product.h"

#include <algorithm>
#include <bit>

namespace einfold::cpu {
namespace {

// A panel of a this small stays in the first-level cache while b's panels pass.
constexpr Index resident_panel_bytes = 16 * KiB;

// From a tile's buffer, where `period` positions lie `step` bytes apart, to c.
Moves moves_to_c(const Axes& box, Index element_bytes, Index period, Index step) {
  Moves moves;
  moves.reserve(volume_of(box));
  for (const Offsets& at : positions_of(box)) {
    moves.push_back({count_of(moves) % period * step, at.c * element_bytes});
  }
  return moves;
}

RowPanel make_row_panel(std::span<const Move> rows, const Blocking& blocking) {
  const TileKernels& kernels = *blocking.kernels;
  const Index bytes = blocking.element_bytes;
  const auto vector_bytes = static_cast<size_t>(kernels.vector_rows * bytes);
  RowPanel panel;
  panel.vector_count = ceil_div(count_of(rows), kernels.vector_rows);
  panel.vectors =
      join_pieces(rows, bytes, Index(vector_bytes), false)[std::countr_zero(vector_bytes)];
  panel.whole_vectors = count_of(panel.vectors) == panel.vector_count;
  panel.lines = lines_of(rows, &Move::to, bytes);
  if (panel.whole_vectors) return panel;

  const bool adds_vectors = kernels.add[std::countr_zero(vector_bytes)] != nullptr;
  Pieces pieces = join_pieces(rows, bytes, adds_vectors ? Index(vector_bytes) : bytes, false);
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (!pieces[i].empty()) panel.pieces.emplace_back(i, std::move(pieces[i]));
  }
  return panel;
}

}  // namespace

BlockProduct::BlockProduct(const Blocking& blocking)
    : isa_(blocking.isa),
      kernels_(blocking.kernels),
      panel_columns_(blocking.panel_columns),
      a_step_(blocking.panel_rows * blocking.element_bytes),
      b_step_(blocking.panel_columns * blocking.element_bytes),
      a_bytes_(blocking.a_bytes()),
      b_bytes_(blocking.b_bytes()),
      most_depth_(blocking.k.volume()) {
  const Index bytes = blocking.element_bytes;
  buffer_vectors_.reserve(max_tile_vectors);
  buffer_columns_.reserve(panel_columns_);
  for (Index i = 0; i < max_tile_vectors; ++i) {
    buffer_vectors_.push_back({0, i * kernels_->vector_rows * bytes});
  }
  for (Index j = 0; j < panel_columns_; ++j) buffer_columns_.push_back({0, j * a_step_});
  for (int shape = 0; shape < blocking.batch.shape_count(); ++shape) {
    matrices_.push_back(moves_to_c(blocking.batch.shape(shape), bytes, 1, 0));
  }
  for (int shape = 0; shape < blocking.m.shape_count(); ++shape) {
    const Moves rows = moves_to_c(blocking.m.shape(shape), bytes, blocking.panel_rows, bytes);
    std::vector<RowPanel>& panels = rows_.emplace_back();
    for (Index first = 0; first < count_of(rows); first += blocking.panel_rows) {
      const Index count = std::min(blocking.panel_rows, count_of(rows) - first);
      panels.push_back(make_row_panel(std::span(rows).subspan(first, count), blocking));
    }
  }
  for (int shape = 0; shape < blocking.n.shape_count(); ++shape) {
    columns_.push_back(moves_to_c(blocking.n.shape(shape), bytes, panel_columns_, a_step_));
  }
  for (int shape = 0; shape < blocking.k.shape_count(); ++shape) {
    depths_.push_back(volume_of(blocking.k.shape(shape)));
  }
  // With a short sum the writes bound the speed, so the next tile is the nearer one in c.
  if (rows_[0].size() > 1 && count_of(columns_[0]) > panel_columns_) {
    columns_first_ = most_depth_ * a_step_ <= resident_panel_bytes &&
                     std::abs(columns_[0][panel_columns_].to) < std::abs(rows_[0][1].lines[0]);
  }
}

void BlockProduct::operator()(const Block& block, Index terms, Lookahead next) const {
  const std::span<const RowPanel> rows = rows_[block.m_shape];
  const std::span<const Move> columns = columns_[block.n_shape];
  const Index row_panels = count_of(rows);
  const Index column_panels = ceil_div(count_of(columns), panel_columns_);
  const Index tiles = row_panels * column_panels * count_of(matrices_[block.batch_shape]);
  const Index share = ceil_div(Index(next.lines()), tiles);
  const auto multiply_panels = [&](Index i, Index j) {
    const Index first = j * panel_columns_;
    const auto some = columns.subspan(first, std::min(panel_columns_, count_of(columns) - first));
    const std::byte* a = block.a + (i * most_depth_ * a_step_);
    const std::byte* b = block.b + (j * most_depth_ * b_step_);
    for (const Move& matrix : matrices_[block.batch_shape]) {
      next.request(share);
      multiply_tile({terms, a, a_step_, b, b_step_, block.c + matrix.to, rows[i].vectors.data(),
                     some.data(), block.accumulate},
                    rows[i], some);
      a += a_bytes_;
      b += b_bytes_;
    }
  };
  if (columns_first_) {
    for (Index i = 0; i < row_panels; ++i) {
      for (Index j = 0; j < column_panels; ++j) multiply_panels(i, j);
    }
  } else {
    for (Index j = 0; j < column_panels; ++j) {
      for (Index i = 0; i < row_panels; ++i) multiply_panels(i, j);
    }
  }
}

void BlockProduct::multiply_tile(Tile tile, const RowPanel& rows,
                                 std::span<const Move> columns) const {
  for (const Move& column : columns) {
    for (const Index line : rows.lines) __builtin_prefetch(tile.c + column.to + line, 1);
  }
  const TileFunction multiply = kernels_->multiply[rows.vector_count - 1][columns.size() - 1];
  if (rows.whole_vectors) return multiply(tile);

  alignas(line_bytes) std::array<std::byte, max_vector_bytes * max_tile_vectors * max_tile_columns>
      buffer;
  multiply({tile.depth, tile.a, tile.a_step, tile.b, tile.b_step, buffer.data(),
            buffer_vectors_.data(), buffer_columns_.data(), false});
  const MovesBySize& write = tile.accumulate ? kernels_->add : isa_->copy;
  for (const auto& [size, pieces] : rows.pieces) {
    const bool few = pieces.size() < columns.size();
    write[size](buffer.data(), tile.c,
                few ? MoveLists{columns, pieces} : MoveLists{pieces, columns});
  }
}

}  // namespace einfold::cpu
