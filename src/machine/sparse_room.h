// The part of the host's budget that a call's sparse operands get.
#pragma once

#include <algorithm>

#include "machine/machine.h"

namespace einfold {

// If that is less than machine.sparse_bytes, their entries rest in scratch. A larger budget never
// leaves less for the work, so the least one that fits can be found by bisection.
inline Index sparse_room(const Machine& machine) {
  return std::clamp<Index>(machine.host_budget - (32 * KiB), 0,
                           std::min(machine.sparse_bytes, machine.host_budget / 2));
}

}  // namespace einfold
