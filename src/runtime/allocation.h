// Room for a tensor in any tier, and its reservation in a budget.
#pragma once

#include <atomic>

#include "runtime/memory.h"
#include "store/scratch_space.h"
#include "store/storage.h"

namespace einfold {

// One memory's budget, split into `resting` bytes for stored tensors and `working` for buffers.
struct Share {
  DeviceId device{};
  Index resting = 0;
  Index working = 0;
  std::shared_ptr<std::atomic<Index>> reserved = std::make_shared<std::atomic<Index>>(0);

  Index unreserved() const { return resting - *reserved; }
};

class Allocation {
 public:
  Allocation() = default;
  // Uses no Share, since a plan has counted the bytes. Place::file takes room in `scratch`.
  Allocation(DeviceId where, Index bytes, const std::string& scratch = "");

  // Returns nothing if the share has less than `request.bytes + spared` left, or allocation fails.
  // With `is_forecast`, the bytes are reserved but not allocated.
  static std::optional<Allocation> within(const Share& share, const BlockRequest& request,
                                          Index spared = 0, bool is_forecast = false);

  const Storage& storage() const { return storage_; }
  Block& block() { return block_; }

 private:
  struct Unreserve {
    std::shared_ptr<std::atomic<Index>> reserved;
    Index bytes;
    void operator()(std::atomic<Index>* /*same*/) const { *reserved -= bytes; }
  };

  Storage storage_;
  Block block_;
  std::unique_ptr<ScratchSpace> scratch_;
  std::unique_ptr<std::atomic<Index>, Unreserve> reservation_;
};

}  // namespace einfold
