// Lends einfold a framework's memory, for a GPU of which that framework holds the most.
#pragma once

#include <functional>

#include "einfold/einfold.h"
#include "einfold/tensor.hpp"

namespace einfold {

// None of its functions may throw.
struct MemoryPool {
  Place place = Place::cuda;
  int device = 0;
  void* stream = nullptr;  // whose earlier work may still use the memory that it gives

  std::function<std::int64_t()> free_bytes{};  // asked at most once, and only if memory is scarce
  std::function<void*(std::int64_t bytes)> allocate{};  // null if it cannot
  std::function<void(void* memory, std::int64_t bytes)> release{};
};

// While this lives, the calls of its thread plan with the pool's free memory if that exceeds the
// GPU's own, and take their large blocks from it. Each call gives all of them back.
class EINFOLD_API MemoryPoolScope {
 public:
  explicit MemoryPoolScope(MemoryPool pool);
  MemoryPoolScope(const MemoryPoolScope&) = delete;
  MemoryPoolScope& operator=(const MemoryPoolScope&) = delete;
  ~MemoryPoolScope();

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace einfold
