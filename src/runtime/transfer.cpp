#include "runtime/transfer.h"

#include <algorithm>

#include "base/parallel.h"
#include "runtime/store_transfer.h"

namespace einfold {
namespace {

// Below these, a copy engine spends more time starting rows and copies than moving them.
constexpr Index least_row_bytes = 256;
constexpr Index least_copy_bytes = 64 * KiB;

constexpr Index host_piece_bytes = MiB;

bool copy_directly(const Transfer& transfer, const Device& device, const Queue& queue) {
  if (!transfer.storage.in_host_memory() || transfer.stored_type != transfer.buffer_type)
    return false;
  const Index size = size_of(transfer.stored_type);
  const std::span<const Axis> axes = transfer.axes;
  const Axis row = axes.empty() ? Axis{1, 1, 0, 1} : axes[0];
  const Axis column = axes.size() < 2 ? Axis{1, row.extent, 0, row.extent} : axes[1];
  const std::span<const Axis> outer = axes.subspan(std::min<size_t>(2, axes.size()));
  if (row.a != 1 || column.a < row.extent) return false;
  if (column.extent > 1 && row.extent * size < least_row_bytes) return false;
  if (!outer.empty() && row.extent * column.extent * size < least_copy_bytes) return false;

  std::byte* origin = transfer.storage.memory + transfer.byte_offset;
  const Reach reach = reach_of(axes, &Axis::a);
  if (!device.is_pinned(origin + (reach.low * size), (reach.high - reach.low + 1) * size))
    return false;

  Odometer at(outer);
  for (Index i = volume_of(outer); i > 0; --i, at.advance()) {
    std::byte* home = origin + (at->a * size);
    std::byte* buffer = transfer.buffer + (at->c * size);
    const Index bytes = row.extent * size;
    queue.copy(transfer.direction == Direction::load
                   ? einfold_copy{buffer, home, bytes, column.extent, bytes, column.a * size, 1}
                   : einfold_copy{home, buffer, bytes, column.extent, column.a * size, bytes, 0});
  }
  return true;
}

}  // namespace

void perform(Transfer transfer, QueueSet& queues, const Queue& queue, int threads) {
  transfer.axes = simplify(transfer.axes);
  const bool on_cpu = queues.device().id().is_cpu();
  if (transfer.storage.store != nullptr)
    return perform_with_store(transfer, queues, queue, threads);
  if (!on_cpu && copy_directly(transfer, queues.device(), queue)) return;

  const StoredTile tile(transfer.storage, transfer.byte_offset, transfer.stored_type,
                        transfer.buffer_type, transfer.axes);
  const Index size = size_of(transfer.buffer_type);
  const bool loads = transfer.direction == Direction::load;
  if (on_cpu) {
    const TraceSpan span(transfer.storage.file != nullptr ? "file" : "copy",
                         loads ? "load a tile" : "store a tile", tile.elements() * size);
    const Index length = host_piece_bytes / size;
    // File systems take one writer at a time.
    parallel_for(ceil_div(tile.elements(), length), loads ? threads : 1, [&](Index piece, int) {
      const Index begin = piece * length;
      const Index end = std::min(begin + length, tile.elements());
      std::byte* dense = transfer.buffer + (begin * size);
      return loads ? tile.read(begin, end, dense) : tile.write(begin, end, dense);
    });
  } else if (loads) {
    queues.stager(transfer.direction).load(tile, {transfer.buffer, size}, queue);
  } else {
    queues.stager(transfer.direction).store(tile, {transfer.buffer, size}, queue);
  }
}

}  // namespace einfold
