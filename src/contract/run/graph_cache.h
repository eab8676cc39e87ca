// The graphs of one list of launches. A graph holds addresses, so each serves one set of them.
#pragma once

#include <functional>
#include <list>
#include <mutex>

#include "device/device.h"

namespace einfold {

class GraphCache {
 public:
  // Runs the launches that `record` makes, or returns false. A graph costs more than it saves in
  // one run, so it is only made for addresses that come a second time. The caller must have the
  // arena to itself.
  bool try_run(const Device& device, const Queue& queue, std::span<const void* const> operands,
               const void* arena, const std::function<void()>& record);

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
