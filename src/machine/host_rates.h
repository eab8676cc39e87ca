// How fast this host's cores move memory, which varies severalfold between hosts.
#pragma once

#include "machine/machine.h"

namespace einfold {

// In bytes a second, on all threads together.
struct HostRates {
  double staging;      // between pageable memory and a GPU, both directions added up
  double first_touch;  // of pages that the system has yet to make
};

// Measured once, in about 15 ms and within the host's budget, if the machine's GPU is a real one.
// Only estimates may depend on these. A plan that did would round differently from run to run.
HostRates host_rates(const Machine& machine);

}  // namespace einfold
