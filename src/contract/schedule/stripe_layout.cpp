#include "contract/schedule/stripe_layout.h"

#include <algorithm>
#include <cmath>

#include "contract/schedule/arena.h"
#include "runtime/allowance.h"

namespace einfold {
namespace {

constexpr Index stripe_alignment = 256;

// Stripes end between slabs, as tiles do, if that leaves each stripe about this many.
constexpr Index least_slabs = 8;

}  // namespace

Index striped_room(const Machine& machine) {
  // Whether tiles this small are worth it is for the model to say.
  const Index for_tiles = std::max(least_tiled_bytes, machine.usable_device_bytes() / 32);
  Index room = 0;
  for (int device = 0; device < machine.device_count(); ++device) {
    room = std::min(room + std::max<Index>(machine.usable_device_bytes(device) - for_tiles, 0),
                    size_limit);
  }
  return room;
}

StripeLayout lay_out_stripes(const Machine& machine, std::span<const StripedTensor> tensors,
                             Index peak_bytes, int stages) {
  if (tensors.empty()) return {};
  const int devices = machine.device_count();
  std::vector<Index> budgets;
  for (int device = 0; device < devices; ++device)
    budgets.push_back(machine.usable_device_bytes(device));
  const std::vector<double> shares = resting_shares(budgets, peak_bytes);
  std::vector<ArenaLayout> arenas(devices, ArenaLayout(stages));
  StripeLayout layout;
  for (const StripedTensor& tensor : tensors) {
    const bool by_slabs = tensor.slab_bytes <= tensor.bytes / (least_slabs * devices);
    const Index grain = by_slabs ? tensor.slab_bytes : stripe_alignment;
    std::vector<StripeLayout::Place>& places = layout.tensors.emplace_back();
    double share = 0;
    Index begin = 0;
    for (int device = 0; device < devices; ++device) {
      share += shares[device];
      const double grains = share * static_cast<double>(tensor.bytes) / static_cast<double>(grain);
      const Index end = device + 1 == devices
                            ? tensor.bytes
                            : std::min<Index>(std::llround(grains) * grain, tensor.bytes);
      const auto offset = end == begin
                              ? 0
                              : arenas[device].place(end - begin, stripe_alignment,
                                                     tensor.first_stage, tensor.last_stage);
      places.push_back({offset.value_or(0), end - begin});
      begin = end;
    }
  }
  for (const ArenaLayout& arena : arenas) layout.device_bytes.push_back(arena.size());
  return layout;
}

}  // namespace einfold
