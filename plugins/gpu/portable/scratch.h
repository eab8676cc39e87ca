// The little memory that the portable routines keep for each queue, as a vendor's library does for
// each handle. It is allocated on first use.
#pragma once

#include <memory>

#include "base/sizes.h"
#include "gpu/vendor.h"

namespace einfold::gpu::portable {

class Scratch {
 public:
  static constexpr Index part_bytes = 4 * MiB;

  // For a product's partial sums, and for a routine that may itself call a product.
  void* for_products() { return part(0); }
  void* for_routines() { return part(1); }

  // A word in pinned host memory, to which a kernel can write its verdict.
  int* verdict() {
    if (!verdict_) {
      void* memory = nullptr;
      check(cudaHostAlloc(&memory, sizeof(int), cudaHostAllocPortable), "pinning a word of memory");
      verdict_.reset(static_cast<int*>(memory));
    }
    return verdict_.get();
  }

 private:
  struct ReleasePinned {
    void operator()(int* memory) const { static_cast<void>(cudaFreeHost(memory)); }
  };
  struct Release {
    void operator()(void* memory) const { static_cast<void>(cudaFree(memory)); }
  };

  void* part(Index number) {
    if (!memory_) {
      void* memory = nullptr;
      check(cudaMalloc(&memory, 2 * part_bytes), "allocating a queue's scratch memory");
      memory_.reset(memory);
    }
    return static_cast<std::byte*>(memory_.get()) + (number * part_bytes);
  }

  std::unique_ptr<void, Release> memory_;
  std::unique_ptr<int, ReleasePinned> verdict_;
};

}  // namespace einfold::gpu::portable
