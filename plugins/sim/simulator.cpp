#include "sim/simulator.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>

#include "base/errors.h"

namespace einfold::sim {
namespace {

constexpr std::align_val_t alignment{256};
constexpr int queues_per_set = 3;

// NaN in every floating type.
constexpr int poison = 0xFF;

std::string variable(const char* name) {
  const char* text = std::getenv(name);
  return text == nullptr ? "" : text;
}

bool is_reached(const Mark& mark) { return !mark.queue || mark.queue->done >= mark.tasks; }

}  // namespace

void* Allocations::allocate(Index bytes) {
  void* memory = ::operator new(bytes, alignment);
  std::memset(memory, poison, bytes);
  sizes_[static_cast<std::byte*>(memory)] = bytes;
  total_ += bytes;
  return memory;
}

void Allocations::release(void* memory) {
  forget(memory);
  ::operator delete(memory, alignment);
}

bool Allocations::adopt(void* memory, Index bytes) {
  if (contains(memory, 1)) return false;
  sizes_[static_cast<std::byte*>(memory)] = bytes;
  total_ += bytes;
  return true;
}

void Allocations::forget(void* memory) {
  total_ -= sizes_.extract(static_cast<std::byte*>(memory)).mapped();
}

bool Allocations::contains(const void* begin, Index bytes) const {
  auto found = sizes_.upper_bound(static_cast<const std::byte*>(begin));
  if (found == sizes_.begin()) return false;
  --found;
  const auto offset =
      reinterpret_cast<std::intptr_t>(begin) - reinterpret_cast<std::intptr_t>(found->first);
  return offset + bytes <= found->second;
}

void Allocations::require(const void* origin, const Reach& reach, DType dtype,
                          std::string_view what) const {
  const Index size = einfold::size_of(dtype);
  if (contains(static_cast<const std::byte*>(origin) + (reach.low * size),
               (reach.high - reach.low + 1) * size))
    return;
  fail_internal("an access is not in the memory of ", what);
}

double Simulator::setting(const char* name, int device, double absent) {
  const std::string text = variable(name);
  if (text.empty()) return absent;
  const std::vector<std::string> entries = split(text, ',');
  return std::stod(entries[std::min(device, count_of(entries) - 1)]);
}

Index Simulator::capacity(int device) {
  return static_cast<Index>(setting("EINFOLD_SIM_MEMORY", device, 16 * GiB));
}

void* Simulator::allocate_pinned(Index bytes) {
  const bool had_refused = std::exchange(has_refused_pinning, true);
  fail_if_due("pin");
  void* memory = pinned.allocate(bytes);
  if (!variable("EINFOLD_SIM_LOCK").empty() && mlock(memory, bytes) != 0) {
    const std::string reason = system_reason();
    pinned.release(memory);
    fail_setup("mlock: ", reason, ".");
  }
  has_refused_pinning = had_refused;
  return memory;
}

void Simulator::release_pinned(void* memory) {
  if (!variable("EINFOLD_SIM_LOCK").empty()) munlock(memory, pinned.size_of(memory));
  pinned.release(memory);
}

std::shared_ptr<Queue> Simulator::create_queue(int device) {
  if (std::ranges::all_of(queues_, [](const auto& queues) {
        return std::ranges::all_of(queues, &std::weak_ptr<Queue>::expired);
      })) {
    has_refused_pinning = false;
  }
  auto queue = std::make_shared<Queue>(Queue{device, created_.at(device)++ % queues_per_set});
  std::erase_if(queues_[device], [](const auto& other) { return other.expired(); });
  queues_[device].push_back(queue);
  return queue;
}

void Simulator::run_until(const Mark& mark) {
  if (is_reached(mark)) return;
  std::vector<std::shared_ptr<Queue>> queues;
  for (const auto& weak : queues_.at(mark.queue->device)) {
    if (auto queue = weak.lock()) queues.push_back(std::move(queue));
  }
  std::ranges::shuffle(queues, random_);
  const std::string order = variable("EINFOLD_SIM_ORDER");
  std::ranges::stable_sort(queues, {}, [&](const auto& queue) {
    return order.find(static_cast<char>('0' + queue->rank));
  });
  while (!is_reached(mark)) {
    const auto ready = std::ranges::find_if(queues, [](const auto& queue) {
      return !queue->pending.empty() && is_reached(queue->pending.front().after);
    });
    if (ready == queues.end()) fail_internal("the simulated queues wait for each other");
    const Task task = std::move((*ready)->pending.front());
    (*ready)->pending.pop_front();
    ++(*ready)->done;
    if (task.work) task.work();
  }
}

bool Simulator::is_due(std::string_view action) {
  if (std::string wanted = variable("EINFOLD_SIM_FAIL"); wanted != fault_) {
    fault_ = std::move(wanted);
    calls_ = 0;
  }
  return fault_.starts_with(action) && fault_ == concat(action, ":", ++calls_);
}

void Simulator::fail_if_due(std::string_view action) {
  if (!is_due(action)) return;
  if (action == "allocate") throw std::bad_alloc();
  fail_setup("EINFOLD_SIM_FAIL asked for this failure.");
}

}  // namespace einfold::sim
