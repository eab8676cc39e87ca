#include "contract/plan_cache.h"

#include <list>
#include <mutex>
#include <unordered_map>

namespace einfold {
namespace {

constexpr size_t capacity = 256;

void append(std::string& key, Index number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append(std::string& key, std::span<const Index> numbers) {
  append(key, count_of(numbers));
  key.append(reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes());
}

void append(std::string& key, const Tensor& tensor) {
  key += {static_cast<char>(tensor.dtype), static_cast<char>(tensor.place),
          static_cast<char>(is_description(tensor)), static_cast<char>(tensor.conjugated)};
  append(key, tensor.device);
  append(key, tensor.shape);
  append(key, tensor.strides);
}

void write_key(const Call& call, std::string& key) {
  const Subscripts& subscripts = call.subscripts;
  key.assign({static_cast<char>(subscripts.labels_are_characters),
              static_cast<char>(subscripts.output.has_value()),
              static_cast<char>(call.out != nullptr), static_cast<char>(call.update)});
  append_settings_key(call.options, key);
  for (const auto* terms : {&subscripts.inputs, &subscripts.path}) {
    append(key, count_of(*terms));
    for (const Subscripts::Term& term : *terms) append(key, term);
  }
  if (subscripts.output) append(key, *subscripts.output);
  append(key, call.earlier == nullptr ? -1 : count_of(call.earlier->tree.sliced));
  if (call.earlier != nullptr) {
    append(key, call.earlier->job.keeps_slices ? 1 : 0);
    for (const Label label : call.earlier->tree.sliced) append(key, label);
    for (const auto& [left, right] : call.earlier->tree.pairs) {
      append(key, std::array<Index, 2>{left, right});
    }
  }
  for (const auto* names : {&subscripts.names, &subscripts.sliced}) {
    append(key, count_of(*names));
    for (const std::string& name : *names) {
      append(key, count_of(name));
      key.append(name);
    }
  }
  append(key, count_of(call.operands));
  for (const Tensor& operand : call.operands) append(key, operand);
  if (call.out == nullptr) return;
  append(key, *call.out);
  for (const Overlap& overlap : find_overlaps(call.operands, *call.out, false)) {
    append(key, (2 * overlap.operand) + (overlap.same_origin ? 1 : 0));
  }
}

class Cache {
 public:
  std::shared_ptr<const Compiled> find(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  void insert(const std::string& key, const std::shared_ptr<const Compiled>& compiled) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = index_.find(key); found != index_.end()) {
      found->second->second = compiled;
      return;
    }
    entries_.emplace_front(key, compiled);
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
  using Entries = std::list<std::pair<std::string, std::shared_ptr<const Compiled>>>;

  std::mutex mutex_;
  Entries entries_;  // the latest first
  std::unordered_map<std::string_view, Entries::iterator> index_;
};

// Never destroyed: at exit the plug-ins that own its kernels may already be gone.
Cache& cache() {
  static auto* const instance = new Cache;
  return *instance;
}

}  // namespace

std::shared_ptr<const Compiled> find_or_compile(const Call& call) {
  static thread_local std::string key;
  write_key(call, key);
  std::shared_ptr<const Compiled> compiled = cache().find(key);
  // Which files are one and the same is not in the key.
  const bool to_file = call.out != nullptr && call.out->place == Place::file;
  if (compiled && compiled->still_fits() &&
      (!to_file || compiled->matches(call.operands, *call.out, call.update))) {
    return compiled;
  }
  // A signal handler that runs during the search may plan too, on this thread.
  const std::string own_key = key;
  compiled = std::make_shared<const Compiled>(call);
  cache().insert(own_key, compiled);
  return compiled;
}

void clear_plan_cache() { cache().clear(); }

}  // namespace einfold
