#include "linalg/tile_copy.h"

#include <algorithm>

#include "runtime/transfer.h"

namespace einfold::linalg {
namespace {

// A piece spans this many of the home's rows or columns if possible, to transpose efficiently.
constexpr Index least_lines = 32;

Axes axes_of(const Matrix& from, const Matrix& to) {
  Axes axes(to.strides.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i] = {to.box.extents[i], from.strides[i], 0, to.strides[i]};
  }
  return axes;
}

Matrix dense_like(const Matrix& tile, std::byte* memory) {
  return {{memory}, tile.dtype, tile.rows(), tile.columns(), tile.members()};
}

}  // namespace

void convert(const Device& device, const Queue& queue, const Matrix& from, const Matrix& to,
             int threads) {
  const KernelSpec spec{EINFOLD_CONVERT, from.dtype, to.dtype, simplify(axes_of(from, to)), 0,
                        threads};
  queue.launch(Kernel(device, spec), {from.storage.memory, nullptr, to.storage.memory, nullptr, 0});
}

TileCopy::TileCopy(Direction direction, const Matrix& home, const Matrix& tile)
    : direction_(direction), home_(home), tile_(tile) {
  std::array<size_t, 3> order{0, 1, 2};
  std::ranges::sort(order, {}, [&](size_t axis) {
    const Index stride = std::abs(home.strides[axis]);
    return std::pair(home.box.extents[axis] == 1 || stride == 0 ? size_limit : stride, axis);
  });
  for (size_t i = 0; i < order.size(); ++i) {
    home_.box.extents[i] = tile_.box.extents[i] = tile.box.extents[order[i]];
    home_.strides[i] = home.strides[order[i]];
    tile_.strides[i] = tile.strides[order[i]];
  }
}

bool TileCopy::needs_transit() const {
  return home_.conjugated != tile_.conjugated ||
         !strides_agree(tile_.box.extents, tile_.strides, dense_like(tile_, nullptr).strides);
}

Figures TileCopy::traffic(DeviceId device) const {
  return traffic_of({direction_, home_.storage, 0, home_.dtype, tile_.dtype,
                     axes_of(home_, dense_like(tile_, nullptr)), nullptr},
                    device);
}

void TileCopy::perform(QueueSet& queues, const Queue& queue, std::span<std::byte> transit,
                       int threads) const {
  const auto cross = [&](const Matrix& home, const Matrix& dense) {
    einfold::perform({direction_, home.storage, 0, home.dtype, dense.dtype, axes_of(home, dense),
                      dense.storage.memory},
                     queues, queue, threads);
  };
  if (!needs_transit()) return cross(home_, dense_like(tile_, tile_.storage.memory));
  const auto relay = [&](const Matrix& home, const Matrix& tile) {
    const bool loads = direction_ == Direction::load;
    const Matrix dense = dense_like(tile, transit.data());
    loads ? cross(home, dense) : convert(queues.device(), queue, tile, dense, threads);
    if (home.conjugated != tile.conjugated) {
      const Matrix column = dense.reshaped(dense.elements(), 1);
      queue.run(
          {{.routine = Dense::combine, .operands = {column.operand(), column.conj().operand()}}});
    }
    loads ? convert(queues.device(), queue, dense, tile, threads) : cross(home, dense);
  };
  const Index room = std::ssize(transit) / size_of(tile_.dtype);
  const Index height =
      std::min(tile_.rows(), ceil_div(room, std::min(tile_.columns(), least_lines)));
  const Index width = std::min(tile_.columns(), room / height);
  const Index count = room / height / width;
  for (Index member = 0; member < tile_.members(); member += count) {
    for (Index j = 0; j < tile_.columns(); j += width) {
      for (Index i = 0; i < tile_.rows(); i += height) {
        relay(home_.member_range(member, count).block(i, j, height, width),
              tile_.member_range(member, count).block(i, j, height, width));
      }
    }
  }
}

bool TileCopy::perform_briefly(QueueSet& queues, std::span<std::byte> transit, int threads) const {
  const Queue& queue = queues.queue(QueueKind::compute);
  if (direction_ == Direction::load || needs_transit() || home_.where().is_gpu()) {
    perform(queues, queue, transit, threads);
    return false;
  }
  // Asking whether the home is pinned would take longer than staging it.
  const StoredTile target(home_.storage, 0, home_.dtype, tile_.dtype,
                          simplify(axes_of(home_, tile_)));
  queues.stager(direction_).store(target, {tile_.storage.memory, size_of(tile_.dtype)}, queue);
  return true;
}

}  // namespace einfold::linalg
