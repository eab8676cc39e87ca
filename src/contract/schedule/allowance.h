// How the budgets are divided among their uses.
#pragma once

#include <array>

#include "contract/schedule/job.h"
#include "machine/machine.h"

namespace einfold {

// With less working memory than this a job runs only if it needs no loops. Smaller tiles would make
// a run that seems to hang out of what is most likely a mistyped budget.
inline constexpr Index least_tiled_bytes = 32 * KiB;

// Pinned host memory through which one device's transfers pass.
inline constexpr Index least_staging_bytes = 4 * KiB;
inline constexpr Index most_staging_bytes = 96 * MiB;

struct Allowance {
  explicit Allowance(const Machine& machine);

  // For the buffers of one stage, and for the intermediates that rest in the same memory.
  Index working;
  Index staging = 0;  // for each device
  std::array<Index, rest_count> rest{};
  Rest beside_work;  // the place of rest that takes from `working`
  Rest partials;     // where devices that share a sum leave their parts of it

  Index of(Rest place) const { return rest[static_cast<size_t>(place)]; }
};

DeviceId location_of(Rest place, const Machine& machine);

}  // namespace einfold
