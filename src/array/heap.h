// The memory of arrays. Freed blocks are kept for the next array of their size, since a GPU's
// allocation, the first touch of pages and pinning each cost more than a pass over them.
#pragma once

#include <optional>

#include "device/device.h"

namespace einfold::arrays {

// All arrays that were made under one budget for one memory.
struct Account;
Account& account_for(DeviceId device, Index budget);

struct Block {
  Account* account = nullptr;
  Memory memory{};
  Index bytes = 0;
  std::optional<DeviceId> pinned_for{};
};

// Nothing if that would take the account past `room`, or if the memory is not there.
std::optional<Block> take_block(Account& account, Index bytes, Index room);
void give_back(Block block);

// Lets the link reach a block of host memory directly, if the system allows.
void pin(Block& block, DeviceId gpu, int threads);

Index used_bytes(const Account& account);
Index held_bytes(DeviceId device);  // by all accounts, kept blocks included
void release_kept_blocks();

// Kernels on arrays that a GPU holds run in this queue, and nobody waits for them until their
// memory is to be touched in some other way.
const Queue& resident_queue(DeviceId device);
void await_resident_queues();

}  // namespace einfold::arrays
