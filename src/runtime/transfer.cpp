#include "runtime/transfer.h"

#include <algorithm>

#include "base/parallel.h"
#include "device/peers.h"
#include "device/strided_copy.h"
#include "runtime/store_transfer.h"
#include "store/packed_array.h"
#include "store/stripes.h"

namespace einfold {
namespace {

// Below these, a copy engine spends more time starting rows and copies than moving them.
constexpr Index least_row_bytes = 256;
constexpr Index least_copy_bytes = 64 * KiB;

constexpr Index host_piece_bytes = MiB;

bool is_contiguous(const Axes& axes) { return axes.empty() || axes.front().a == 1; }

bool copy_directly(const Transfer& transfer, const Device& device, const Queue& queue) {
  if (!transfer.storage.in_host_memory() || transfer.stored_type != transfer.buffer_type)
    return false;
  const Index size = size_of(transfer.stored_type);
  const StridedCopy copies(transfer.axes, size);
  if (!is_contiguous(transfer.axes)) return false;
  if (copies.rows() > 1 && copies.row_bytes() < least_row_bytes) return false;
  if (copies.count() > 1 && copies.row_bytes() * copies.rows() < least_copy_bytes) return false;

  std::byte* origin = transfer.storage.memory + transfer.byte_offset;
  const Reach reach = reach_of(transfer.axes, &Axis::a);
  if (!device.is_pinned(origin + (reach.low * size), (reach.high - reach.low + 1) * size))
    return false;
  const bool loads = transfer.direction == Direction::load;
  copies.for_each(origin, transfer.buffer, !loads, loads,
                  [&](const einfold_copy& copy) { queue.copy(copy); });
  return true;
}

// A tile may be a block of its buffer.
Stager::Buffer buffer_at(std::byte* data, Index element_bytes, Axes axes) {
  Index dense = 1;
  const auto follows = [&](const Axis& axis) {
    return axis.c == std::exchange(dense, dense * axis.extent);
  };
  if (std::ranges::all_of(axes, follows)) return {data, element_bytes};
  if (axes.front().c != 1) axes.insert(axes.begin(), {1, 0, 0, 1});
  return {data, element_bytes, std::move(axes)};
}

void stage(const StoredTile& tile, const Stager::Buffer& buffer, Direction direction,
           QueueSet& queues, const Queue& queue) {
  Stager& stager = queues.stager(direction);
  direction == Direction::load ? stager.load(tile, buffer, queue)
                               : stager.store(tile, buffer, queue);
}

enum class GpuRoute : std::uint8_t { own_memory, peer, through_host };

// No kernel touches a peer's memory: a framework's pool may be mapped for its own GPU alone.
GpuRoute route_of(const Transfer& transfer, const GpuBox& box, DeviceId device) {
  if (box.device == device) return GpuRoute::own_memory;
  const bool is_verbatim =
      transfer.stored_type == transfer.buffer_type && is_contiguous(transfer.axes);
  return is_verbatim && are_peers(device, box.device) ? GpuRoute::peer : GpuRoute::through_host;
}

std::vector<GpuBox> boxes_of(const Transfer& transfer) {
  return boxes_on_gpus(transfer.storage, transfer.byte_offset, transfer.axes,
                       size_of(transfer.stored_type));
}

void move_box(const Transfer& transfer, const GpuBox& box, QueueSet& queues, const Queue& queue) {
  const bool loads = transfer.direction == Direction::load;
  const Index size = size_of(transfer.buffer_type);
  std::byte* buffer = transfer.buffer + (box.position * size);
  const GpuRoute route = route_of(transfer, box, queues.device().id());
  if (box.device.is_cpu() && copy_directly({transfer.direction,
                                            {box.memory},
                                            0,
                                            transfer.stored_type,
                                            transfer.buffer_type,
                                            simplify(box.axes),
                                            buffer},
                                           queues.device(), queue)) {
    return;
  }
  if (route == GpuRoute::through_host) {
    const Axes axes = box.axes.empty() ? Axes{{1, 1, 0, 1}} : box.axes;
    const StoredTile tile({box.memory, box.device}, 0, transfer.stored_type, transfer.buffer_type,
                          axes);
    return stage(tile, {buffer, size, axes}, transfer.direction, queues, queue);
  }
  if (route == GpuRoute::peer) {
    return StridedCopy(simplify(box.axes), size)
        .for_each(box.memory, buffer, !loads, loads,
                  [&](const einfold_copy& copy) { queue.copy_peer(copy, box.device); });
  }
  KernelSpec spec{EINFOLD_CONVERT, transfer.stored_type, transfer.buffer_type, simplify(box.axes)};
  if (!loads) {
    std::swap(spec.input_type, spec.output_type);
    for (Axis& axis : spec.axes) std::swap(axis.a, axis.c);
  }
  queue.launch(Kernel(queues.device(), spec),
               {loads ? box.memory : buffer, nullptr, loads ? buffer : box.memory, nullptr, 0});
}

// Returns the bytes that have crossed a GPU's link. A store leaves out most mirrored elements.
Index move_packed(const Transfer& transfer, QueueSet& queues, const Queue& queue, int threads) {
  const PackedArray& packed = *transfer.storage.packed;
  const bool writes = transfer.direction == Direction::store;
  const Index size = size_of(transfer.buffer_type);
  const Index stored_size = size_of(transfer.stored_type);
  const Index start = transfer.storage.file_offset;
  const PackedArray::Tile tile{{.a = (start + transfer.byte_offset) / stored_size}, transfer.axes};
  if (queues.device().id().is_cpu()) {
    const TraceSpan span("copy", writes ? "pack a tile" : "unpack a tile",
                         volume_of(tile.axes) * size);
    packed.copy(tile, transfer.buffer_type, transfer.buffer, writes, threads);
    return 0;
  }
  Index moved = 0;
  packed.for_each_part(tile, writes, [&](const PackedArray::Tile& part) {
    const Axes axes = simplify(part.axes);
    const StoredTile stored(transfer.storage, (part.first.a * stored_size) - start,
                            transfer.stored_type, transfer.buffer_type, axes);
    stage(stored, buffer_at(transfer.buffer + (part.first.c * size), size, axes),
          transfer.direction, queues, queue);
    moved += stored.elements() * size;
  });
  return moved;
}

void move_tile(const Transfer& transfer, QueueSet& queues, const Queue& queue, int threads) {
  const bool on_cpu = queues.device().id().is_cpu();
  if (transfer.storage.store != nullptr)
    return perform_with_store(transfer, queues, queue, threads);
  if (!on_cpu && transfer.storage.where().is_gpu()) {
    for (const GpuBox& box : boxes_of(transfer)) move_box(transfer, box, queues, queue);
    return;
  }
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
  } else {
    stage(tile, buffer_at(transfer.buffer, size, transfer.axes), transfer.direction, queues, queue);
  }
}

}  // namespace

Figures perform(Transfer transfer, QueueSet& queues, const Queue& queue, int threads) {
  transfer.axes = simplify(transfer.axes);
  if (transfer.storage.packed != nullptr) {
    Figures traffic;
    (transfer.direction == Direction::load ? traffic.bytes_to_device : traffic.bytes_from_device) =
        static_cast<double>(move_packed(transfer, queues, queue, threads));
    return traffic;
  }
  move_tile(transfer, queues, queue, threads);
  return traffic_of(transfer, queues.device().id());
}

Figures traffic_of(const Transfer& transfer, DeviceId device) {
  Figures traffic;
  const bool loads = transfer.direction == Direction::load;
  double& near_link = loads ? traffic.bytes_to_device : traffic.bytes_from_device;
  double& far_link = loads ? traffic.bytes_from_device : traffic.bytes_to_device;
  const auto bytes_of = [](const Axes& axes, DType dtype) {
    return static_cast<double>(volume_of(axes) * size_of(dtype));
  };
  if (!transfer.storage.where().is_gpu()) {
    if (!device.is_cpu()) near_link = bytes_of(transfer.axes, transfer.buffer_type);
    return traffic;
  }
  Transfer simple = transfer;
  simple.axes = simplify(transfer.axes);
  for (const GpuBox& box : boxes_of(simple)) {
    const GpuRoute route = route_of(simple, box, device);
    const double stored = bytes_of(box.axes, transfer.stored_type);
    if (route == GpuRoute::peer) traffic.bytes_between_devices += stored;
    if (route != GpuRoute::through_host) continue;
    if (box.device.is_gpu()) far_link += stored;
    if (!device.is_cpu()) near_link += bytes_of(box.axes, transfer.buffer_type);
  }
  return traffic;
}

}  // namespace einfold
