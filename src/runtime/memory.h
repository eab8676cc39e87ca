// The memory manager of the host and of each GPU. All engines take their blocks from it.
//
// Each memory has one cache of freed blocks, since GPU allocation, page faults and pinning each
// cost more than a pass over the data. Plans count the cache as free memory, and any allocation may
// evict from the cache.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "device/device.h"

namespace einfold {

struct BlockRequest {
  // How long a block above modest_bytes() stays cached. Smaller blocks stay until evicted for room.
  enum class Keep : std::uint8_t { never, while_planned, for_arrays };

  Index bytes = 0;
  Index room = 0;        // a new allocation evicts until block + cache <= room
  Index most_bytes = 0;  // a cached block of up to this size will do
  Keep keep = Keep::never;
  // The queue that waits for work still running on a cached block. If null, the host waits.
  const Queue* queue = nullptr;
};

class Block {
 public:
  Block() = default;
  // Throws BudgetError if the memory is not there. For 0 bytes, the block is empty.
  Block(DeviceId device, const BlockRequest& request);
  Block(Block&&) = default;
  Block& operator=(Block&& other) noexcept;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  std::byte* data() const { return node_ ? node_.mapped().memory.get() : nullptr; }

  // Lets the block be freed while the work that is now in `queue` still uses it.
  void leave_running(const Queue& queue);
  // Pins host memory for direct copies to `gpu`, if the system allows. Overwrites the contents.
  void pin(DeviceId gpu, int threads);

  struct Held {
    DeviceId device;
    Memory memory;
    BlockRequest::Keep keep;
    Index cache_limit = 0;  // freeing the block evicts the cache down to this size
    bool in_default_queue = false;
    bool is_running = false;
    std::optional<Event> last_use{};
    std::optional<DeviceId> pinned_for{};
  };
  using Cache = std::multimap<Index, Held>;  // by size

 private:
  Cache::node_type node_;  // so that freeing a block allocates nothing
};

// The bytes that the cache may keep with no known future use. A block above this is "large".
inline Index modest_bytes(DeviceId device) { return device.is_cpu() ? 128 * MiB : GiB; }

Index cached_bytes(DeviceId device);
// Frees the large cached blocks of Keep::while_planned. Call when a plan that used them ends.
void evict_planned_blocks() noexcept;
void evict_all_blocks();

// Kernels on arrays run asynchronously in their device's default queue. Call await_default_queues()
// before the host or another queue touches their memory.
void run_in_default_queue(DeviceId device, const std::function<void(const Queue&)>& work);
void await_default_queues();

// Faults pages in on many threads, which is faster than leaving that to the one thread that pins.
void touch_pages(std::byte* memory, Index bytes, int threads);

}  // namespace einfold
