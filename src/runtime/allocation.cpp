#include "runtime/allocation.h"

#include "einfold/error.hpp"

namespace einfold {

Allocation::Allocation(DeviceId where, Index bytes, const std::string& scratch) {
  if (where.place != Place::file) {
    block_ = Block(where, {.bytes = bytes});
    storage_ = {block_.data(), where};
    return;
  }
  scratch_ = std::make_unique<ScratchSpace>(scratch, bytes);
  storage_ = Storage::in(scratch_->file(), scratch_->offset());
}

std::optional<Allocation> Allocation::within(const Share& share, const BlockRequest& request,
                                             Index spared, bool is_forecast) {
  Allocation made;
  made.reservation_ = {share.reserved.get(), {share.reserved, request.bytes}};
  if (share.reserved->fetch_add(request.bytes) + request.bytes + spared > share.resting) return {};
  try {
    if (!is_forecast) made.block_ = Block(share.device, request);
  } catch (const BudgetError&) {
    return {};
  }
  made.storage_ = {made.block_.data(), share.device};
  return made;
}

}  // namespace einfold
