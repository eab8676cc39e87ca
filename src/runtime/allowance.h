// How the budgets are divided among their uses.
#pragma once

#include <array>

#include "base/shortage.h"
#include "machine/machine.h"

namespace einfold {

// With less working memory than this a job runs only if it needs no loops. Smaller tiles would make
// a run that seems to hang out of what is most likely a mistyped budget.
inline constexpr Index least_tiled_bytes = 32 * KiB;

enum class Direction : std::uint8_t { load, store };
enum class QueueKind : std::uint8_t { compute, in, out };
inline constexpr int queue_count = 3;

// The pinned host memory of one device's transfers in one direction: two chunks for each worker.
struct StagingShape {
  Index chunk_bytes = 0;
  int workers = 0;

  Index bytes() const { return 2 * chunk_bytes * workers; }
  bool operator==(const StagingShape&) const = default;
};

// The staging bytes of one device, for both directions, when all devices share about `bytes`.
Index staging_allowance(Index bytes, int devices);
// One direction's chunks, for tiles of up to `largest` bytes, within half of `allowance`.
StagingShape staging_for(Index largest, Index allowance, int threads, int devices);

struct Allowance {
  explicit Allowance(const Machine& machine);

  // For the buffers of one stage, and for the intermediates that rest in the same memory.
  Index working;
  Index staging = 0;                     // for each device
  std::array<Index, tier_count> rest{};  // bytes for intermediates, by Tier
  Tier beside_work;                      // the tier whose intermediates count against `working`
  Tier partials;                         // where devices that share a sum leave their parts of it

  Index of(Tier place) const { return rest[static_cast<size_t>(place)]; }
};

// The share of `bytes` that each of several GPUs is to hold, given the room on each. The shares are
// equal while that leaves every GPU half of the least room. Past that, all are left the same.
std::vector<double> resting_shares(std::span<const Index> rooms, Index bytes);

DeviceId location_of(Tier place, const Machine& machine);

inline Tier tier_of(DeviceId where) {
  if (where.place == Place::file) return Tier::scratch;
  return where.is_cpu() ? Tier::host : Tier::device;
}

}  // namespace einfold
