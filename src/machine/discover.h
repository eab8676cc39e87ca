// Settings and the state of this computer -> Machine.
#pragma once

#include <functional>

#include "machine/machine.h"
#include "machine/settings.h"

namespace einfold {

struct Demand {
  std::optional<DeviceId> operand_gpu{};  // the GPU that already holds an operand
  bool small = false;                     // quicker on the CPU than by way of a GPU
  Index unallocated_result = 0;           // bytes that the caller will allocate beside the operands

  // The plan is only to be read, so devices and budgets need not exist.
  bool forecast = false;

  // Memory that einfold caches between calls, which counts as free.
  std::function<Index(DeviceId)> cached_bytes = [](DeviceId) { return Index{0}; };
  std::optional<Index> store_chunk_bytes{};  // as in Machine, as is the next
  Index sparse_bytes = 0;
};

Machine discover_machine(const Settings& settings, const Demand& demand);

// The devices that the settings allow, before any are left to the node's other ranks.
std::vector<DeviceId> visible_devices(const Settings& settings, const Demand& demand);

// Throws if the option asks for more than `owner` has free.
void check_amount(const MemoryAmount& amount, Index free, std::string_view option,
                  std::string_view owner);

std::string scratch_folder(const Settings& settings);
Index free_space_in(const std::string& folder);  // 0 if that is unknown

// What `device` could give einfold now.
Index free_bytes(DeviceId device, const Demand& demand);

}  // namespace einfold
