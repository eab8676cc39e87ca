#include "runtime/borrowing.h"

#include <map>
#include <utility>

#include "base/log.h"
#include "einfold/memory_pool.hpp"
#include "runtime/memory.h"
#include "runtime/queues.h"

namespace einfold {

struct MemoryPoolScope::State {
  MemoryPool pool;
  State* outer;
  std::optional<Index> left{};
  std::map<void*, Index> loans{};

  Index free_bytes() {
    if (!left) left = pool.free_bytes();
    return *left;
  }
};

namespace {

// A block of our own is cached, and lets a call return while its kernels run. So one is borrowed
// only if it would take more than this part of the device's free memory.
constexpr Index parts_of_free_memory = 16;

thread_local MemoryPoolScope::State* lender = nullptr;

// The device's own free memory, if a pool is lent and others hold most of the device.
std::optional<Index> free_beside_pool(DeviceId device) {
  if (lender == nullptr || device != DeviceId{lender->pool.place, lender->pool.device}) return {};
  const einfold_device_info info = Device(device).describe();
  if (2 * (info.free_bytes + cached_bytes(device)) > info.total_bytes) return {};
  return info.free_bytes;
}

void give_back(int /*ordinal*/, void* memory) {
  const Index bytes = lender->loans.extract(memory).mapped();
  lender->pool.release(memory, bytes);
  lender->left = lender->free_bytes() + bytes;
}

}  // namespace

MemoryPoolScope::MemoryPoolScope(MemoryPool pool)
    : state_(std::make_unique<State>(State{std::move(pool), lender})) {
  lender = state_.get();
}

MemoryPoolScope::~MemoryPoolScope() { lender = state_->outer; }

Index obtainable_bytes(DeviceId device) {
  const std::optional<Index> free = free_beside_pool(device);
  // A block cannot span both, so they do not add up.
  return std::max(cached_bytes(device), free ? lender->free_bytes() - *free : 0);
}

Memory try_borrow(DeviceId device, Index bytes) {
  const std::optional<Index> free = free_beside_pool(device);
  if (!free || bytes <= *free / parts_of_free_memory || bytes > lender->free_bytes()) return {};
  void* memory = lender->pool.allocate(bytes);
  if (memory == nullptr) return {};
  log_debug(device.name(), " borrows ", format_bytes(bytes));
  lender->loans.emplace(memory, bytes);
  lender->left = lender->free_bytes() - bytes;
  Memory borrowed{static_cast<std::byte*>(memory), {give_back, device.ordinal}};
  await_stream(std::array{Storage{.device = device}}, lender->pool.stream);
  return borrowed;
}

bool is_borrowed(const Memory& memory) { return memory.get_deleter().release == give_back; }

}  // namespace einfold
