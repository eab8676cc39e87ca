// The most recent plans of one engine, by everything that decides a plan.
#pragma once

#include <list>
#include <unordered_map>

#include "base/fork_safe_mutex.h"
#include "runtime/tensors.h"

namespace einfold {

class PlanKey {
 public:
  explicit PlanKey(std::string_view settings) {
    text_.reserve(512);
    add(settings);
  }

  template <class... Numbers>
    requires(std::is_scalar_v<Numbers> && ...)
  void add(Numbers... numbers) {
    (text_.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  }
  template <std::ranges::sized_range Range>
  void add(const Range& items) {
    add(items.size());
    if constexpr (std::is_scalar_v<std::ranges::range_value_t<Range>>) {
      text_.append(reinterpret_cast<const char*>(items.data()), std::span(items).size_bytes());
    } else {
      for (const auto& item : items) add(item);
    }
  }
  void add(const Tensor& tensor) {
    add(tensor.dtype, tensor.place, tensor.device, tensor.conjugated, is_description(tensor));
    add(tensor.shape);
    add(tensor.strides);
    add(backing_key(tensor));
  }

  const std::string& text() const { return text_; }

 private:
  std::string text_;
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
    const auto found = index_.find(key.text());
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  void insert(const PlanKey& key, const std::shared_ptr<const Planned>& planned) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = index_.find(key.text()); found != index_.end()) {
      found->second->second = planned;
      return;
    }
    entries_.emplace_front(key.text(), planned);
    index_.emplace(entries_.front().first, entries_.begin());
    if (entries_.size() <= capacity) return;
    index_.erase(entries_.back().first);
    entries_.pop_back();
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    index_.clear();
    entries_.clear();
  }

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<const Planned>>>;
  static constexpr size_t capacity = 256;

  ForkSafeMutex mutex_;
  Entries entries_;  // the latest first
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace einfold
