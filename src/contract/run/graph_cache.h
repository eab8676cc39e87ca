// GPU graphs of one list of launches. A graph fixes its addresses, so each set needs its own graph.
#pragma once

#include <functional>
#include <list>
#include <mutex>

#include "device/device.h"

namespace einfold {

class GraphCache {
 public:
  using Steps = std::vector<einfold_graph_step>;

  // Whether the device has graphs, and one would be quicker than this many launches.
  static bool pays(const Device& device, size_t launches);

  // Runs the steps that `list_steps` gives, or returns false. Recording costs more than one run
  // saves, so a graph is made only when the same addresses come a second time. The caller must have
  // exclusive use of the arena.
  bool try_run(const Device& device, const Queue& queue, std::span<const void* const> operands,
               const void* arena, const std::function<Steps()>& list_steps);

 private:
  struct Entry {
    std::vector<const void*> operands{};
    const void* arena = nullptr;
    Handle graph{nullptr, nullptr};
  };

  std::mutex mutex_;
  std::list<Entry> entries_;  // the latest first
};

}  // namespace einfold
