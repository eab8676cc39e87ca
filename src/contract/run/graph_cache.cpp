#include "contract/run/graph_cache.h"

#include <algorithm>

namespace einfold {
namespace {

constexpr size_t capacity = 8;

// Launching a graph costs about as much as this many kernels.
constexpr size_t least_graph_launches = 3;

Handle make_graph(const Device& device, const Queue& queue, const GraphCache::Steps& steps) {
  const einfold_graph_table& graphs = *device.table().graphs;
  void* graph = nullptr;
  device.check(graphs.create(queue.handle(), steps.data(), count_of(steps), &graph),
               "record a graph");
  return {graph, graphs.destroy};
}

}  // namespace

bool GraphCache::pays(const Device& device, size_t launches) {
  return launches > least_graph_launches && device.table().graphs != nullptr;
}

bool GraphCache::try_run(const Device& device, const Queue& queue,
                         std::span<const void* const> operands, const void* arena,
                         const std::function<Steps()>& list_steps) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.arena == arena && std::ranges::equal(entry.operands, operands);
  });
  if (found == entries_.end()) {
    if (entries_.size() < capacity) entries_.emplace_back();
    entries_.splice(entries_.begin(), entries_, std::prev(entries_.end()));
    entries_.front().operands.assign(operands.begin(), operands.end());
    entries_.front().arena = arena;
    entries_.front().graph.reset();
    return false;
  }
  entries_.splice(entries_.begin(), entries_, found);
  if (!found->graph) found->graph = make_graph(device, queue, list_steps());
  device.check(device.table().graphs->launch(queue.handle(), found->graph.get()), "run a graph");
  return true;
}

}  // namespace einfold
