// Recent plans of one engine, by everything that decides a plan.
#pragma once

#include <cstring>
#include <mutex>
#include <random>
#include <unordered_map>
#include <utility>

#include "base/fork_safe_mutex.h"
#include "runtime/tensors.h"

namespace einfold {

class PlanKey {
 public:
  explicit PlanKey(std::string_view settings) { add(settings); }

  template <class... Numbers>
    requires(std::is_scalar_v<Numbers> && ...)
  void add(Numbers... numbers) {
    (append(&numbers, sizeof numbers), ...);
  }
  template <std::ranges::sized_range Range>
  void add(const Range& items) {
    add(items.size());
    if constexpr (std::is_scalar_v<std::ranges::range_value_t<Range>>) {
      if (!items.empty()) append(items.data(), std::span(items).size_bytes());
    } else {
      for (const auto& item : items) add(item);
    }
  }
  void add(const Tensor& tensor) {
    add(tensor.dtype, tensor.place, tensor.device, tensor.conjugated, is_description(tensor));
    add(tensor.shape);
    add(tensor.strides);
    add(backing_key(tensor));
    if (tensor.symmetry.groups.empty()) return add(false);
    add(true, tensor.symmetry.exchanges_groups);
    add(tensor.symmetry.groups);
  }

  std::string_view text() const { return {room_.data(), size_}; }

 private:
  // Unlike std::string::append(), this is inlined, and a key is made of dozens of numbers.
  [[gnu::always_inline]] void append(const void* data, size_t bytes) {
    if (size_ + bytes > room_.size()) room_.resize(2 * (size_ + bytes));
    std::memcpy(&room_[size_], data, bytes);
    size_ += bytes;
  }

  std::string room_ = std::string(512, '\0');
  size_t size_ = 0;
};

template <class Planned>
class PlanCache {
 public:
  // Never destroyed: at exit the plug-ins that own a plan's kernels may already be gone.
  static PlanCache& instance() {
    static auto* const cache = new PlanCache;
    return *cache;
  }

  std::shared_ptr<const Planned> find(const PlanKey& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = entries_.find(key.text());
    if (found == entries_.end()) return nullptr;
    found->second.last_use = ++uses_;
    return found->second.planned;
  }

  void insert(const PlanKey& key, std::shared_ptr<const Planned> planned) {
    const std::scoped_lock lock(mutex_);
    const auto [entry, is_new] = entries_.try_emplace(std::string(key.text()));
    entry->second = {std::move(planned), ++uses_};
    if (!is_new) return;
    if (slots_.size() < capacity) return slots_.push_back(entry);
    entries_.erase(std::exchange(victim(), entry));
  }

  // For a plan that is quickly made again. A full cache takes only a few of those, so that a stream
  // of new shapes neither pays for evictions nor soon flushes plans that took a search.
  void offer(const PlanKey& key, const std::shared_ptr<const Planned>& planned) {
    std::unique_lock lock(mutex_);
    if (slots_.size() == capacity && random_() % offers_per_insertion != 0) return;
    lock.unlock();
    insert(key, planned);
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    slots_.clear();
    entries_.clear();
  }

 private:
  struct Entry {
    std::shared_ptr<const Planned> planned;
    std::uint64_t last_use = 0;
  };
  struct Hash {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
    // Were it noexcept, libstdc++ would not store the hashes, and hash each key that it passes.
    size_t operator()(std::string_view key) const { return std::hash<std::string_view>{}(key); }
  };
  using Entries = std::unordered_map<std::string, Entry, Hash, std::equal_to<>>;
  static constexpr size_t capacity = 256;
  static constexpr size_t offers_per_insertion = 8;

  PlanCache() {
    entries_.reserve(capacity + 1);  // a rehash would invalidate `slots_`
    slots_.reserve(capacity);
  }

  // A random entry, but none of those used lately. If the oldest went, a loop over one more plan
  // than the cache holds would never find any.
  typename Entries::iterator& victim() {
    for (;;) {
      auto& slot = slots_[random_() % capacity];
      if (uses_ - slot->second.last_use >= capacity / 2) return slot;
    }
  }

  ForkSafeMutex mutex_;
  Entries entries_;
  std::vector<typename Entries::iterator> slots_;
  std::uint64_t uses_ = 0;
  std::minstd_rand random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): runs are to be repeatable
};

}  // namespace einfold
