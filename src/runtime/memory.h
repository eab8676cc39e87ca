// The memory manager of the host and of each GPU. All engines take their blocks from it.
//
// A freed block goes to its memory's one cache, since a GPU's allocation, the first touch of pages
// and pinning each cost more than a pass over them. Plans count the cache as free memory, and any
// allocation may evict from it.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "device/device.h"

namespace einfold {

struct BlockRequest {
  // For how long a large block stays in the cache. A small one stays until it is evicted.
  enum class Keep : std::uint8_t { never, while_planned, for_arrays };

  Index bytes = 0;
  Index room = 0;        // for this block and the cache together, if the block is allocated anew
  Index most_bytes = 0;  // a cached block of up to this size will do
  Keep keep = Keep::never;
  // Earlier work on a cached block holds this queue back. With none, the host waits for that work.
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
  // Lets the link reach host memory directly, if the system allows. It overwrites the contents.
  void pin(DeviceId gpu, int threads);

  struct Held {
    DeviceId device;
    Memory memory;
    BlockRequest::Keep keep;
    Index cache_limit = 0;  // of an array's block: the most that the cache may hold with it
    bool in_default_queue = false;
    bool is_running = false;
    std::optional<Event> last_use{};
    std::optional<DeviceId> pinned_for{};
  };
  using Cache = std::multimap<Index, Held>;  // by size

 private:
  Cache::node_type node_;  // so that freeing a block allocates nothing
};

// The cache keeps about this much that nothing is known to need again.
inline Index modest_bytes(DeviceId device) { return device.is_cpu() ? 128 * MiB : GiB; }

Index cached_bytes(DeviceId device);
// For when a plan that needed a large block ends.
void evict_planned_blocks() noexcept;
void evict_all_blocks();

// Kernels on arrays run in their device's default queue. Nobody waits for them until their memory
// is to be used in some other way.
void run_in_default_queue(DeviceId device, const std::function<void(const Queue&)>& work);
void await_default_queues();

// The system makes pages faster for many threads than for the one that pins them.
void touch_pages(std::byte* memory, Index bytes, int threads);

}  // namespace einfold
