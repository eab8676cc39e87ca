#include "array/heap.h"

#include <algorithm>
#include <list>
#include <map>
#include <mutex>

#include "base/parallel.h"
#include "einfold/error.hpp"

namespace einfold::arrays {

struct Account {
  DeviceId device;
  Index budget;
  Index room = 0;
  Index used = 0;
  Index kept = 0;
  std::multimap<Index, Block> blocks{};
};

namespace {

// So much may be kept beyond the most that arrays ever took at once.
constexpr Index spare_bytes = 64 * MiB;

struct ResidentQueue {
  DeviceId device;
  Queue queue;
  bool is_busy = false;
};

struct Heap {
  std::recursive_mutex mutex;
  std::list<Account> accounts;
  std::list<ResidentQueue> queues;
};

// Never destroyed: at exit the vendor's runtime may already be gone.
Heap& heap() {
  static auto* const instance = new Heap;
  return *instance;
}

void keep_at_most(Account& account, Index bytes) {
  if (account.kept > bytes && !account.device.is_cpu()) await_resident_queues();
  while (account.kept > std::max<Index>(bytes, 0)) {
    const Block block = std::move(account.blocks.extract(std::prev(account.blocks.end())).mapped());
    account.kept -= block.bytes;
    if (!block.pinned_for) continue;
    Device(*block.pinned_for).table().dense->unpin(block.pinned_for->ordinal, block.memory.get());
  }
}

Memory allocate_if_possible(DeviceId device, Index bytes) {
  try {
    return Device(device).allocate(bytes);
  } catch (const BudgetError&) {
    return {};
  }
}

}  // namespace

Account& account_for(DeviceId device, Index budget) {
  const std::scoped_lock lock(heap().mutex);
  for (Account& account : heap().accounts) {
    if (account.device == device && account.budget == budget) return account;
  }
  return heap().accounts.emplace_back(Account{device, budget});
}

std::optional<Block> take_block(Account& account, Index bytes, Index room) {
  const std::scoped_lock lock(heap().mutex);
  bytes = round_up(std::max<Index>(bytes, 1), 256);
  if (account.used + bytes > room) return std::nullopt;
  account.room = room;
  Block block{.account = &account, .bytes = bytes};
  if (const auto found = account.blocks.find(bytes); found != account.blocks.end()) {
    block = std::move(account.blocks.extract(found).mapped());
    account.kept -= bytes;
  } else {
    for (Account& other : heap().accounts) {
      if (&other != &account && other.device == account.device) keep_at_most(other, spare_bytes);
    }
    keep_at_most(account, std::min(room - account.used - bytes,
                                   std::max(account.kept - bytes, spare_bytes)));
    block.memory = allocate_if_possible(account.device, bytes);
    if (!block.memory) {
      release_kept_blocks();
      block.memory = allocate_if_possible(account.device, bytes);
    }
    if (!block.memory) return std::nullopt;
  }
  account.used += bytes;
  return block;
}

void give_back(Block block) {
  const std::scoped_lock lock(heap().mutex);
  Account& account = *block.account;
  const Index bytes = block.bytes;
  account.used -= bytes;
  account.kept += bytes;
  account.blocks.emplace(bytes, std::move(block));
  // The rest of the program needs the host's memory too.
  if (account.device.is_cpu()) keep_at_most(account, std::max(account.room / 4, spare_bytes));
}

void pin(Block& block, DeviceId gpu, int threads) {
  if (block.pinned_for) return;
  // The system makes pages faster for many threads than for the one that pins them.
  constexpr Index piece = 16 * MiB;
  parallel_for(block.bytes / piece, threads, [&](Index task, int) {
    std::byte* first = block.memory.get() + (task * piece);
    for (Index at = 0; at < piece; at += 4 * KiB) first[at] = std::byte{0};
  });
  if (Device(gpu).table().dense->try_pin(gpu.ordinal, block.memory.get(), block.bytes) != 0) {
    block.pinned_for = gpu;
  }
}

Index used_bytes(const Account& account) {
  const std::scoped_lock lock(heap().mutex);
  return account.used;
}

Index held_bytes(DeviceId device) {
  const std::scoped_lock lock(heap().mutex);
  Index bytes = 0;
  for (const Account& account : heap().accounts) {
    if (account.device == device) bytes += account.used + account.kept;
  }
  return bytes;
}

void release_kept_blocks() {
  const std::scoped_lock lock(heap().mutex);
  for (Account& account : heap().accounts) keep_at_most(account, 0);
}

const Queue& resident_queue(DeviceId device) {
  const std::scoped_lock lock(heap().mutex);
  auto found = std::ranges::find(heap().queues, device, &ResidentQueue::device);
  if (found == heap().queues.end()) {
    found = heap().queues.insert(found, {device, Queue(Device(device))});
  }
  found->is_busy = true;
  return found->queue;
}

void await_resident_queues() {
  const std::scoped_lock lock(heap().mutex);
  for (ResidentQueue& each : heap().queues) {
    if (std::exchange(each.is_busy, false)) each.queue.synchronize();
  }
}

}  // namespace einfold::arrays
