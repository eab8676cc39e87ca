// Several GPUs, which may be unequal, as one Machine.
#pragma once

#include "machine/machine.h"

namespace einfold {

struct Gpu {
  DeviceId id;
  einfold_device_info info;
  Index budget;
  bool exists;  // false in a forecast for another machine
};

// Leaves out the GPUs that would only slow the others: all work on tiles of one size, which the
// least budget sets, and all wait for the slowest.
void keep_helpful(std::vector<Gpu>& gpus);

// Sets the Machine's devices, with their budgets, rates and links.
void put_gpus(const std::vector<Gpu>& gpus, Machine& machine);

}  // namespace einfold
