// The time of a chosen Program, from what the planner's model leaves out. That model takes all host
// memory for pinned, and every product for the vendor's, so that a plan depends on shapes alone.
#pragma once

#include "contract/schedule/report.h"
#include "machine/host_rates.h"

namespace einfold {

// The state of a tensor's host memory, if it is not `elsewhere`.
enum class Pages : std::uint8_t { elsewhere, pinned, pageable, untouched };

// Replaces the seconds of each stage. `pages` has an entry for each operand and for the output.
void refine_estimates(Schedule& schedule, std::span<const Pages> pages, const HostRates& host);

}  // namespace einfold
