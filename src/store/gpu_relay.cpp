#include "store/gpu_relay.h"

#include <algorithm>
#include <atomic>

#include "base/fork_safe_mutex.h"
#include "device/strided_copy.h"
#include "store/stripes.h"

namespace einfold {
namespace {

// The buffer for elements that cannot be copied straight to where they are wanted.
constexpr Index relay_bytes = 256 * KiB;

struct Relay {
  Queue queue;
  Memory pinned{};
};

// Threads take these in turn. A few keep a link busy, and their buffers are in no budget.
struct RelaySlots {
  struct Slot {
    ForkSafeMutex mutex;
    std::vector<Relay> relays;  // one for each GPU
  };
  std::array<Slot, 4> slots;
  std::atomic<size_t> turn = 0;
};

Relay& relay_of(DeviceId gpu, std::vector<Relay>& relays) {
  const auto found =
      std::ranges::find(relays, gpu, [](const Relay& each) { return each.queue.device().id(); });
  return found != relays.end() ? *found : relays.emplace_back(Relay{Queue(Device(gpu))});
}

void copy_and_wait(const Queue& queue, const Axes& axes, Index size, std::byte* gpu,
                   std::byte* host, bool writing) {
  try {
    StridedCopy(simplify(axes), size).for_each(gpu, host, writing, writing, [&](const auto& copy) {
      queue.copy(copy);
    });
  } catch (...) {
    queue.device().table().queue_synchronize(queue.handle());  // earlier copies still use `host`
    throw;
  }
  queue.synchronize();
}

// The buffer holds the box in the GPU's order, whose copies are long. The host then reorders it.
void copy_through_buffer(Relay& relay, const GpuBox& box, const RelayedTile& tile, std::byte* dense,
                         bool writing) {
  // It outlives any call's options, and is hardly slower if it cannot be pinned.
  if (!relay.pinned) relay.pinned = relay.queue.device().allocate_pinned(relay_bytes, true);
  const Index size = size_of(tile.stored);
  Axes on_host = box.axes;
  std::ranges::stable_sort(on_host, {}, [](const Axis& axis) { return std::abs(axis.a); });
  Axes packed;
  std::byte* lowest = box.memory + (reach_of(box.axes, &Axis::a).low * size);
  std::byte* first = relay.pinned.get();
  Index stride = 1;
  for (Axis& axis : on_host) {
    if (axis.a == 0) continue;
    packed.push_back({axis.extent, std::abs(axis.a), 0, stride});
    if (axis.a < 0) first += (axis.extent - 1) * stride * size;
    axis.a = axis.a < 0 ? -stride : stride;
    stride *= axis.extent;
  }
  sort_by_stride(on_host, &Axis::c);
  on_host = simplify(on_host);
  if (on_host.empty()) on_host = {{1, 1, 0, 1}};
  const cpu::RowConverter convert = writing ? cpu::row_converter(tile.dense, tile.stored)
                                            : cpu::row_converter(tile.stored, tile.dense);
  const Axis row = on_host.front();
  if (!writing) copy_and_wait(relay.queue, packed, size, lowest, relay.pinned.get(), false);
  for_each_row(on_host, 0, volume_of(on_host), [&](Offsets at, Index count) {
    std::byte* buffered = first + (at.a * size);
    std::byte* wanted = dense + (at.c * size_of(tile.dense));
    writing ? convert(wanted, row.c, buffered, row.a, count)
            : convert(buffered, row.a, wanted, row.c, count);
  });
  if (writing) copy_and_wait(relay.queue, packed, size, lowest, relay.pinned.get(), true);
}

// The largest box that begins at the element `begin` and has at most `most` elements, with dense
// strides `c`.
Axes box_at(const Axes& axes, Index begin, Index most) {
  Axes box;
  Index volume = 1;
  for (const Axis& axis : axes) {
    const Index extent = std::min(most / volume, axis.extent - (begin / volume % axis.extent));
    box.push_back({extent, axis.a, 0, volume});
    if (extent < axis.extent) break;
    volume *= extent;
  }
  return box;
}

}  // namespace

void relay(const RelayedTile& tile, Span elements, std::byte* dense, bool writing) {
  if (elements.empty()) return;
  const Index size = size_of(tile.stored);
  const DeviceId any_gpu =
      tile.storage.stripes != nullptr ? tile.storage.stripes->front().device : tile.storage.device;
  const bool is_direct = tile.stored == tile.dense && tile.axes.front().a == 1 &&
                         Device(any_gpu).is_pinned(dense, elements.size() * size);
  auto& [slots, turn] = process_wide<RelaySlots>();
  RelaySlots::Slot& slot = slots.at(turn++ % slots.size());
  const std::scoped_lock lock(slot.mutex);
  for (Index begin = elements.begin; begin < elements.end;) {
    const Index most = std::min(elements.end - begin, is_direct ? size_limit : relay_bytes / size);
    const Axes axes = box_at(tile.axes, begin, most);
    const Index offset = tile.byte_offset + (Odometer(tile.axes, begin)->a * size);
    for (const GpuBox& box : boxes_on_gpus(tile.storage, offset, axes, size)) {
      Relay& own = relay_of(box.device, slot.relays);
      std::byte* host = dense + ((begin - elements.begin + box.position) * size_of(tile.dense));
      is_direct ? copy_and_wait(own.queue, box.axes, size, box.memory, host, writing)
                : copy_through_buffer(own, box, tile, host, writing);
    }
    begin += volume_of(axes);
  }
}

}  // namespace einfold
