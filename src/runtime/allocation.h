// Room for a tensor in any tier, and its reservation in a budget.
#pragma once

#include <atomic>

#include "runtime/memory.h"
#include "store/storage.h"

namespace einfold {

// The part of one memory's budget in which tensors may rest while other work takes the remainder.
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
  // Where a plan has made room for it: in a device's memory, or for Place::file in that folder.
  Allocation(DeviceId where, Index bytes, const std::string& scratch = "");

  // Nothing if the share has less than `request.bytes + spared` left, or the memory is not there.
  // A forecast only makes the reservation.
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
  std::unique_ptr<File> file_;
  std::unique_ptr<std::atomic<Index>, Unreserve> reservation_;
};

}  // namespace einfold
