#include "device/cpu/fibre_check.h"

#include <atomic>

#include "device/cpu/arithmetic.h"

namespace einfold::cpu {
namespace {

// Whether is_bad(i) for some i below `count`. The compiler vectorises a loop of a fixed length.
template <class IsBad>
bool has_fault(Index count, int threads, const IsBad& is_bad) {
  constexpr Index length = 1024;
  std::atomic<bool> found = false;
  parallel_ranges(count / length, threads_for(count, 8 * element_grain, threads), [&](Index block) {
    if (found.load(std::memory_order_relaxed)) return;
    int faults = 0;
    for (Index i = 0; i < length; ++i) faults |= is_bad((block * length) + i) ? 1 : 0;
    if (faults != 0) found = true;
  });
  for (Index i = round_down(count, length); i < count && !found; ++i) {
    if (is_bad(i)) return true;
  }
  return found;
}

template <class I>
bool is_sound_as(const FibreCheck& check) {
  const auto is_sorted = [&](const I* list, Index count) {
    return !has_fault(count - 1, check.threads, [list](Index i) { return list[i] > list[i + 1]; });
  };
  const auto* starts = static_cast<const I*>(check.starts);
  if (const auto* parents = static_cast<const I*>(check.parent_indices)) {
    const Index children = check.children;
    if (!is_sorted(parents, children) || parents[0] < check.origin ||
        parents[children - 1] - check.origin >= check.parents) {
      return false;
    }
    auto* made = static_cast<I*>(check.room_for_starts);
    for (Index parent = 0, child = 0; parent <= check.parents; ++parent) {
      while (child < children && parents[child] < parent + check.origin) ++child;
      made[parent] = static_cast<I>(child + check.origin);
    }
    starts = made;
  } else if (starts[0] != check.origin || !is_sorted(starts, check.parents + 1) ||
             starts[check.parents] - check.origin > check.children) {
    return false;
  }
  const auto* indices = static_cast<const I*>(check.indices);
  const auto first = static_cast<I>(check.origin);
  const auto last = static_cast<I>(
      std::min<Index>(check.origin + check.extent - 1, std::numeric_limits<I>::max()));
  return !has_fault(starts[check.parents] - check.origin, check.threads, [=](Index i) {
    return (static_cast<int>(indices[i] < first) | static_cast<int>(indices[i] > last)) != 0;
  });
}

}  // namespace

bool is_sound(const FibreCheck& check) {
  return check.index_type == DType::int32 ? is_sound_as<std::int32_t>(check)
                                          : is_sound_as<Index>(check);
}

}  // namespace einfold::cpu
