// Asking the system what is free takes longer than a small job, so such jobs share the answer.
#pragma once

#include "machine/discover.h"

namespace einfold {

// A job may use recent_machine() if it takes no more memory than this.
inline constexpr Index negligible_bytes = 64 * MiB;

// As discover_machine(), but up to 100 ms old if memory was ample then.
std::shared_ptr<const Machine> recent_machine(const Settings& settings, const Demand& demand);

void forget_recent_machines();

}  // namespace einfold
