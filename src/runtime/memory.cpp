#include "runtime/memory.h"

#include <algorithm>
#include <atomic>

#include "base/fork_safe_mutex.h"
#include "base/log.h"
#include "base/parallel.h"
#include "einfold/error.hpp"
#include "runtime/borrowing.h"

namespace einfold {
namespace {

using Keep = BlockRequest::Keep;

// Managers are only ever added, at the front of a list that needs no lock to be read. They are
// never destroyed: at exit the vendor's runtime may already be gone.
struct MemoryManager {
  DeviceId device;
  MemoryManager* next;
  ForkSafeMutex mutex{};
  Block::Cache cache{};
  Index cached = 0;
  std::atomic<const Queue*> default_queue{nullptr};
  ForkSafeMutex queue_mutex{};

  void await_default_queue() const {
    if (const Queue* queue = default_queue) queue->synchronize();
  }
};

std::atomic<MemoryManager*> first_manager{nullptr};

MemoryManager& manager_of(DeviceId device) {
  for (MemoryManager* first = first_manager;;) {
    for (MemoryManager* each = first; each != nullptr; each = each->next) {
      if (each->device == device) return *each;
    }
    auto* added = new MemoryManager{device, first};  // leaked if another thread is quicker
    if (first_manager.compare_exchange_strong(first, added)) return *added;
  }
}

void await_work(MemoryManager& manager, Block::Held& block, const Queue* queue) {
  if (block.in_default_queue) manager.await_default_queue();
  if (!block.is_running || !block.last_use) return;
  if (queue != nullptr) return block.last_use->hold_back(*queue);
  block.last_use->synchronize();
  block.is_running = false;
}

// Frees the blocks that `goes` picks, the largest first, for as long as the cache exceeds `limit`.
void evict(MemoryManager& manager, Index limit,
           bool (*goes)(const Block::Cache::value_type&) = nullptr) noexcept {
  Block::Cache evicted;
  {
    const std::scoped_lock lock(manager.mutex);
    for (auto end = manager.cache.end(); end != manager.cache.begin() && manager.cached > limit;) {
      if (const auto block = std::prev(end); goes == nullptr || goes(*block)) {
        manager.cached -= block->first;
        evicted.insert(manager.cache.extract(block));
      } else {
        end = block;
      }
    }
  }
  for (auto& [bytes, block] : evicted) {
    try {
      if (const auto gpu = block.pinned_for) {
        Device(*gpu).table().dense->unpin(gpu->ordinal, block.memory.get());
      }
      await_work(manager, block, nullptr);
    } catch (const std::exception&) {
      continue;  // The device has failed, which its next use will report.
    }
  }
}

template <Keep Kind>
bool is_large(const Block::Cache::value_type& block) {
  return block.second.keep == Kind && block.first > modest_bytes(block.second.device);
}

Memory allocate(MemoryManager& manager, const BlockRequest& request) {
  if (request.keep != Keep::for_arrays) {  // which may outlive the pool
    if (Memory borrowed = try_borrow(manager.device, request.bytes)) return borrowed;
  }
  // The cache gives up as much as is allocated, so that it never adds much to the process's peak.
  const Index kept =
      std::max(cached_bytes(manager.device) - request.bytes, modest_bytes(manager.device));
  evict(manager, std::min(request.room - request.bytes, kept));
  log_debug(manager.device.name(), " allocates ", format_bytes(request.bytes));
  const TraceSpan span("memory", "allocate");
  try {
    return Device(manager.device).allocate(request.bytes);
  } catch (const BudgetError&) {
    if (cached_bytes(manager.device) == 0) throw;
    evict(manager, 0);
    return Device(manager.device).allocate(request.bytes);
  }
}

}  // namespace

Block::Block(DeviceId device, const BlockRequest& request) {
  if (request.bytes == 0) return;
  MemoryManager& manager = manager_of(device);
  {
    const std::scoped_lock lock(manager.mutex);
    const auto found = manager.cache.lower_bound(request.bytes);
    if (found != manager.cache.end() &&
        found->first <= std::max(request.bytes, request.most_bytes)) {
      manager.cached -= found->first;
      node_ = manager.cache.extract(found);
    }
  }
  if (!node_) {
    Cache one;
    node_ = one.extract(
        one.emplace(request.bytes, Held{device, allocate(manager, request), request.keep}));
  }
  Block taken = std::move(*this);  // which goes back to the cache if the wait fails
  Held& held = taken.node_.mapped();
  const bool is_for_array = request.keep == Keep::for_arrays;
  // A block that passes between arrays needs no wait: the default queue orders their kernels.
  if (!is_for_array || !held.in_default_queue) await_work(manager, held, request.queue);
  held.in_default_queue = is_for_array;
  if (is_for_array || held.keep != Keep::while_planned) held.keep = request.keep;
  // Freed host arrays may fill only part of the room, since the application needs memory too.
  held.cache_limit =
      is_for_array && device.is_cpu() ? std::max(request.room / 4, 64 * MiB) : size_limit;
  node_.swap(taken.node_);
}

Block& Block::operator=(Block&& other) noexcept {
  Block old = std::move(*this);
  node_.swap(other.node_);
  return *this;
}

Block::~Block() {
  if (!node_) return;
  MemoryManager& manager = manager_of(node_.mapped().device);
  if (is_borrowed(node_.mapped().memory)) {
    try {
      await_work(manager, node_.mapped(), nullptr);
    } catch (const std::exception&) {
      return;  // The device has failed, which its next use will report.
    }
    return;
  }
  const Index limit = node_.mapped().cache_limit;
  const bool goes =
      node_.mapped().keep == Keep::never && node_.key() > modest_bytes(manager.device);
  {
    const std::scoped_lock lock(manager.mutex);
    manager.cached += node_.key();
    // Ahead of equal sizes, so that a repeated call gets the same addresses, as GPU graphs need.
    const auto place = manager.cache.lower_bound(node_.key());
    manager.cache.insert(place, std::move(node_));
  }
  if (goes) evict(manager, 0, is_large<Keep::never>);
  if (limit < size_limit) evict(manager, limit);
}

void Block::leave_running(const Queue& queue) {
  if (!node_) return;
  Held& held = node_.mapped();
  (held.last_use ? *held.last_use : held.last_use.emplace(queue.device())).record(queue);
  held.is_running = true;
}

void Block::pin(DeviceId gpu, int threads) {
  if (!node_ || node_.mapped().pinned_for) return;
  touch_pages(data(), node_.key(), threads);
  if (Device(gpu).table().dense->try_pin(gpu.ordinal, data(), node_.key()) != 0) {
    node_.mapped().pinned_for = gpu;
  }
}

Index cached_bytes(DeviceId device) {
  MemoryManager& manager = manager_of(device);
  const std::scoped_lock lock(manager.mutex);
  return manager.cached;
}

void evict_planned_blocks() noexcept {
  for (MemoryManager* each = first_manager; each != nullptr; each = each->next) {
    evict(*each, 0, is_large<Keep::while_planned>);
  }
}

void evict_all_blocks() {
  for (MemoryManager* each = first_manager; each != nullptr; each = each->next) evict(*each, 0);
}

void run_in_default_queue(DeviceId device, const std::function<void(const Queue&)>& work) {
  if (device.is_cpu()) {  // CPU queues are synchronous, so each thread has its own, with no lock
    thread_local const Queue own{Device(device)};
    return work(own);
  }
  MemoryManager& manager = manager_of(device);
  const std::scoped_lock lock(manager.queue_mutex);
  if (manager.default_queue == nullptr) manager.default_queue = new Queue(Device(device));
  work(*manager.default_queue);
}

void await_default_queues() {
  for (MemoryManager* each = first_manager; each != nullptr; each = each->next) {
    each->await_default_queue();
  }
}

void touch_pages(std::byte* memory, Index bytes, int threads) {
  constexpr Index piece = 16 * MiB;
  parallel_for(ceil_div(bytes, piece), threads, [&](Index task, int) {
    for (Index at = task * piece; at < std::min((task + 1) * piece, bytes); at += 4 * KiB) {
      memory[at] = std::byte{0};
    }
  });
}

}  // namespace einfold
