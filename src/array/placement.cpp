#include "array/placement.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fork_safe_mutex.h"

namespace einfold::arrays {
namespace {

// Arrays up to this size get a reserve of memory, since each would otherwise open a scratch file.
constexpr Index small_array_bytes = KiB;

// A pass over less than this ends on one GPU about as soon as several could exchange their halos.
constexpr Index least_striped_bytes = 64 * MiB;

// A stripe ends between two rows if it has at least this many.
constexpr Index least_whole_rows = 16;

// A base that fills the GPUs keeps all others off them, so it must not miss fitting by much.
constexpr int least_rest_divisor = 4;

constexpr Index block_alignment = 256;

struct Borrowers {
  ForkSafeMutex mutex;
  std::vector<std::weak_ptr<ArrayData>> bases;
  std::atomic<bool> may_exist{false};
};

constexpr auto all_borrowers = process_wide<Borrowers>;

struct StripedMemory {
  Stripes stripes;
  std::vector<Allocation> allocations;
};

// What is never lent: enough for tiles that repay their launches.
Index least_working_bytes(const Context& context) {
  Index budget = size_limit;
  for (const Share& gpu : context.gpus) budget = std::min(budget, gpu.resting + gpu.working);
  return std::min(context.gpu_working, std::max(budget / 64, least_tiled_bytes));
}

// The bytes of a share that a base of this size must leave to small arrays.
Index spared_by(Index bytes, const Share& share) {
  if (bytes <= small_array_bytes) return 0;
  return std::min({share.resting / 8, share.working / 8, MiB});
}

Index room_for(Index bytes, const Share& share) {
  const Index room = share.unreserved() - spared_by(bytes, share);
  return round_down(std::max<Index>(room, 0), block_alignment);
}

// Each memory's stripe is in proportion to its weight.
bool stripe_by(ArrayData& base, std::span<const Share> shares, std::span<const Index> weights,
               Index unit) {
  const auto total = static_cast<double>(std::reduce(weights.begin(), weights.end()));
  if (total == 0) return false;
  const auto memory = std::make_shared<StripedMemory>();
  const auto units = static_cast<double>(ceil_div(base.bytes, unit));
  Index weight = 0;
  Index begin = 0;
  for (size_t i = 0; i < shares.size(); ++i) {
    weight += weights[i];
    const Index end = std::min<Index>(
        std::llround(static_cast<double>(weight) / total * units) * unit, base.bytes);
    if (end == begin) continue;
    std::optional<Allocation> made = allocate_for(base, shares[i], end - begin);
    if (!made) return false;
    if (shares[i].device.is_cpu()) made->block().pin(shares[0].device, 1);
    memory->stripes.push_back({begin, end, shares[i].device, made->storage().memory});
    memory->allocations.push_back(std::move(*made));
    begin = end;
  }
  base.owner = memory;
  base.set_storage(Storage::over(memory->stripes));
  return true;
}

// Stripes follow the budgets, so that arrays of one shape are cut alike. If other arrays are in the
// way, they follow the room that is left.
bool place_in_stripes(ArrayData& base, std::span<const Share> gpus) {
  std::vector<Index> budgets;
  std::vector<Index> rooms;
  for (const Share& gpu : gpus) {
    budgets.push_back(gpu.resting + gpu.working);
    rooms.push_back(room_for(base.bytes, gpu));
  }
  if (base.bytes > std::reduce(rooms.begin(), rooms.end())) return false;
  const bool has_short_rows = base.rows >= least_whole_rows * count_of(gpus);
  return (has_short_rows && stripe_by(base, gpus, budgets, base.bytes / base.rows)) ||
         stripe_by(base, gpus, budgets, block_alignment) ||
         stripe_by(base, gpus, rooms, block_alignment);
}

// One GPU streams the rest, which is no slower than if all streamed the whole base.
bool place_with_rest_on_host(ArrayData& base, std::vector<Share> shares, const Share& host) {
  std::vector<Index> sizes;
  for (const Share& gpu : shares) sizes.push_back(room_for(base.bytes, gpu));
  const Index rest =
      round_up(base.bytes, block_alignment) - std::reduce(sizes.begin(), sizes.end());
  if (rest <= 0 || rest > base.bytes / std::max(count_of(shares), least_rest_divisor)) return false;
  shares.push_back(host);
  sizes.push_back(rest);
  return stripe_by(base, shares, sizes, block_alignment);
}

// A small base that the first GPU has no room for becomes a single stripe on the next.
bool place_whole(ArrayData& base, std::span<const Share> gpus) {
  if (place_in(base, gpus.front())) return true;
  for (size_t i = 1; i < gpus.size() && base.bytes > 0; ++i) {
    if (stripe_by(base, gpus.subspan(i, 1), std::array{Index{1}}, block_alignment)) return true;
  }
  return false;
}

}  // namespace

std::optional<Allocation> allocate_for(const ArrayData& base, const Share& share, Index bytes) {
  const BlockRequest request{.bytes = round_up(std::max<Index>(bytes, 1), block_alignment),
                             .room = share.unreserved(),
                             .keep = BlockRequest::Keep::for_arrays};
  return Allocation::within(share, request, spared_by(base.bytes, share));
}

bool place_in(ArrayData& base, const Share& share) {
  std::optional<Allocation> made = allocate_for(base, share, base.bytes);
  if (!made) return false;
  base.allocation = std::move(*made);
  base.set_storage(base.allocation.storage());
  return true;
}

bool place_on_gpus(ArrayData& base, const Context& context, Index tile_bytes) {
  const std::vector<Share>& gpus = context.gpus;
  if (gpus.size() == 1) return place_in(base, gpus.front());
  const Index least_resting = std::ranges::min(gpus, {}, &Share::resting).resting;
  const bool is_large =
      base.bytes > std::clamp(least_resting / 8, small_array_bytes, least_striped_bytes);
  const auto place_among = [&](std::span<const Share> shares) {
    return is_large ? place_in_stripes(base, shares) : place_whole(base, shares);
  };
  if (place_among(gpus)) return true;
  if (context.ranks > 1) return false;  // ranks could not agree on when to move a borrower

  const Index kept = std::max(least_working_bytes(context), tile_bytes);
  std::vector<Share> lenders = gpus;
  for (Share& gpu : lenders) gpu.resting += std::exchange(gpu.working, kept) - kept;
  if (!place_among(lenders) && !(is_large && place_with_rest_on_host(base, lenders, context.host)))
    return false;
  base.borrows = true;
  note_borrower(base);
  return true;
}

Index capacity_of_gpus(const Context& context) {
  Index bytes = 0;
  for (const Share& gpu : context.gpus) {
    bytes += gpu.resting;
    if (context.gpus.size() > 1 && context.ranks == 1)
      bytes += gpu.working - least_working_bytes(context);
  }
  return bytes;
}

bool fits_without_borrowing(Index bytes, const Context& context) {
  Index room = 0;
  for (const Share& gpu : context.gpus) room += room_for(bytes, gpu);
  return bytes <= room;
}

Index working_bytes(const Context& context, DeviceId worker) {
  if (worker.is_cpu()) return context.host.working;
  Index bytes = context.gpu_working;
  if (!all_borrowers().may_exist) return bytes;
  for (const Share& gpu : context.gpus) bytes = std::min(bytes, gpu.working + gpu.unreserved());
  return std::max(bytes, least_working_bytes(context));
}

std::vector<std::shared_ptr<ArrayData>> borrowers() {
  std::vector<std::shared_ptr<ArrayData>> found;
  {
    const std::scoped_lock lock(all_borrowers().mutex);
    for (const std::weak_ptr<ArrayData>& each : all_borrowers().bases) found.push_back(each.lock());
  }
  std::erase_if(found, [](const auto& base) { return !base || !base->borrows; });
  std::ranges::stable_sort(found, std::greater{}, &ArrayData::bytes);
  return found;
}

void note_borrower(ArrayData& base) {
  auto& [mutex, bases, may_exist] = all_borrowers();
  const std::scoped_lock lock(mutex);
  if (bases.size() == bases.capacity())
    std::erase_if(bases, [](const auto& each) { return each.expired(); });
  bases.push_back(base.weak_from_this());
  may_exist = true;
}

}  // namespace einfold::arrays
