#include "linalg/tile_copy.h"

#include <algorithm>

#include "runtime/transfer.h"

namespace einfold::linalg {
namespace {

// A piece spans this many of the home's rows or columns if possible, to transpose efficiently.
constexpr Index least_lines = 32;

// The three axes of the copy, sorted by rising stride in the home.
Axes in_order_of_home(const Matrix& home, const Matrix& tile) {
  Axes axes = axes_of(home, tile);
  std::ranges::stable_sort(axes, {}, [](const Axis& axis) {
    return axis.extent == 1 || axis.a == 0 ? size_limit : std::abs(axis.a);
  });
  return axes;
}

Axes with_dense_tile(Axes axes) {
  Index stride = 1;
  for (Axis& axis : axes) {
    axis.c = stride;
    stride *= axis.extent;
  }
  return axes;
}

void conjugate(const Queue& queue, void* data, Index count, DType dtype) {
  einfold_dense_call call{{.routine = Dense::combine}};
  call.operands[0] = call.operands[1] = {data, count, 1, 1, count, 0, dtype};
  call.operands[1].conjugated = true;
  queue.run(call);
}

// Copies one piece, with these `axes` and offsets `at`, through the transit buffer.
void relay(const TileCopy& tile_copy, Axes axes, Offsets at, QueueSet& queues, const Queue& queue,
           std::byte* transit, int threads) {
  const auto& [direction, home, tile] = tile_copy;
  const Axes dense = with_dense_tile(axes);
  const Transfer transfer{direction,  home.storage, home.offset + (at.a * size_of(home.dtype)),
                          home.dtype, tile.dtype,   dense,
                          transit};
  const bool loads = direction == Direction::load;
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].a = dense[i].c;
    if (!loads) std::swap(axes[i].a, axes[i].c);
  }
  const Kernel reorder(queues.device(),
                       {EINFOLD_CONVERT, tile.dtype, tile.dtype, simplify(axes), 0, threads});
  std::byte* piece = tile.address() + (at.c * size_of(tile.dtype));
  if (loads) {
    perform(transfer, queues, queue, threads);
  } else {
    queue.launch(reorder, {piece, nullptr, transit, nullptr, 0});
  }
  if (home.conjugated != tile.conjugated && tile.is_complex()) {
    conjugate(queue, transit, volume_of(axes), tile.dtype);
  }
  if (loads) {
    queue.launch(reorder, {transit, nullptr, piece, nullptr, 0});
  } else {
    perform(transfer, queues, queue, threads);
  }
}

}  // namespace

Axes axes_of(const Matrix& first, const Matrix& second) {
  return {{second.rows, first.row_stride, 0, second.row_stride},
          {second.columns, first.column_stride, 0, second.column_stride},
          {second.members, first.member_stride, 0, second.member_stride}};
}

bool TileCopy::needs_transit() const {
  const Axes axes = in_order_of_home(home, tile);
  const auto agree = [](const Axis& axis, const Axis& dense) {
    return axis.extent == 1 || axis.c == dense.c;
  };
  return home.conjugated != tile.conjugated ||
         !std::ranges::equal(axes, with_dense_tile(axes), agree);
}

void TileCopy::perform(QueueSet& queues, const Queue& queue, std::span<std::byte> transit,
                       int threads) const {
  const Axes axes = in_order_of_home(home, tile);
  if (!needs_transit()) {
    return einfold::perform({direction, home.storage, home.offset, home.dtype, tile.dtype,
                             with_dense_tile(axes), tile.address()},
                            queues, queue, threads);
  }
  const Index room = std::ssize(transit) / size_of(tile.dtype);
  std::array<Index, 3> steps{};
  steps[0] = std::min(axes[0].extent, ceil_div(room, std::min(axes[1].extent, least_lines)));
  steps[1] = std::min(axes[1].extent, room / steps[0]);
  steps[2] = std::min(axes[2].extent, room / steps[0] / steps[1]);
  for (Index k = 0; k < axes[2].extent; k += steps[2]) {
    for (Index j = 0; j < axes[1].extent; j += steps[1]) {
      for (Index i = 0; i < axes[0].extent; i += steps[0]) {
        const std::array start{i, j, k};
        Axes piece = axes;
        Offsets at;
        for (size_t axis = 0; axis < start.size(); ++axis) {
          piece[axis].extent = std::min(steps[axis], axes[axis].extent - start[axis]);
          at.a += start[axis] * axes[axis].a;
          at.c += start[axis] * axes[axis].c;
        }
        relay(*this, piece, at, queues, queue, transit.data(), threads);
      }
    }
  }
}

bool TileCopy::perform_briefly(QueueSet& queues, std::span<std::byte> transit, int threads) const {
  const Queue& queue = queues.queue(QueueKind::compute);
  if (direction == Direction::load || needs_transit()) {
    perform(queues, queue, transit, threads);
    return false;
  }
  // Asking whether the home is pinned would take longer than staging it.
  const StoredTile target(home.storage, home.offset, home.dtype, tile.dtype,
                          simplify(with_dense_tile(in_order_of_home(home, tile))));
  queues.stager(direction).store(target, {tile.address(), size_of(tile.dtype)}, queue);
  return true;
}

}  // namespace einfold::linalg
