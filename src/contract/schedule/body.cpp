#include "contract/schedule/body.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace einfold {
namespace {

// Limits on the inputs that are loaded whole: their share of the memory, and the bytes of each.
constexpr double whole_share = 1.0 / 16;
constexpr double max_whole_bytes = 4 * MiB;

// A matrix product in core adds blocks of this many terms in single precision.
constexpr double product_block_terms = 256;

// A wide total costs next to nothing if the result's tile takes this share of the memory.
constexpr double cheap_tile_share = 1.0 / 32;

double aligned_bytes(double elements, DType dtype) {
  const double bytes = elements * static_cast<double>(size_of(dtype));
  const auto alignment = static_cast<double>(buffer_alignment(bytes));
  return std::ceil(bytes / alignment) * alignment;
}

}  // namespace

Body::Body(const Problem& problem)
    : problem_(problem),
      placements_(problem.piece.size()),
      order_(problem.piece.size()),
      loop_of_(problem.extents.size(), -1) {
  for (const Value& value : problem.piece) {
    double elements = 1;
    for (const Label label : value.labels) elements *= static_cast<double>(problem.extents[label]);
    full_elements_.push_back(elements);
    if (!value.home) {
      routes_.push_back(Route::none);
    } else if (!problem.machine.addresses(value.home->where)) {
      routes_.push_back(Route::copied);
    } else {
      const bool in_place = !value.is_input() && problem.limits.in_place;
      const bool as_it_is = !value.home->conjugated && value.home->update == Update::plain;
      const bool usable = value.home->dtype == problem.work_type && as_it_is && !in_place;
      routes_.push_back(usable ? Route::direct : Route::converted);
    }
  }
  const auto inputs = std::max<Index>(1, std::ranges::count_if(problem.piece, &Value::is_input));
  const Index memory_for_each = problem.limits.memory / inputs;
  whole_elements_ = std::min(max_whole_bytes, whole_share * static_cast<double>(memory_for_each)) /
                    static_cast<double>(size_of(problem.work_type));
}

void Body::arrange(const Tiling& tiling) {
  for (const Label label : looped_) loop_of_[label] = -1;
  looped_.clear();
  for (const Loop& loop : tiling.loops) {
    loop_of_[loop.label] = count_of(looped_);
    looped_.push_back(loop.label);
  }
  deal(tiling);
  for (int value = 0; value < count_of(placements_); ++value) size_value(value, tiling);
  size_total(tiling);
  if (std::isfinite(tiling.max_hoisted_bytes)) sink_large_values(tiling.max_hoisted_bytes);
  sort_by_depth(count_of(tiling.loops));
  find_lifetimes();
}

void Body::deal(const Tiling& tiling) {
  const double available = problem_.machine.device_count();
  const double units = tiling.units();
  const double result_bytes =
      full_elements_.back() * static_cast<double>(size_of(problem_.work_type));
  const double parts =
      std::min({available / units, tiling.iterations() / units,
                static_cast<double>(problem_.limits.partial_bytes) / result_bytes});
  parts_ = parts >= 2 ? static_cast<int>(parts) : 1;
  devices_ = static_cast<int>(std::min(available, units * parts_));
}

void Body::size_value(int index, const Tiling& tiling) {
  const Value& value = problem_.piece[index];
  const bool is_result = index + 1 == count_of(placements_);
  Placement placement{.route = is_result && parts_ > 1 ? Route::copied : routes_[index],
                      .elements = 1};
  for (const Label label : value.labels) {
    const int loop = loop_of_[label];
    placement.depth = std::max(placement.depth, loop + 1);
    placement.elements *=
        static_cast<double>(loop < 0 ? problem_.extents[label] : tiling.loops[loop].block);
  }
  for (const int child : {value.left, value.right}) {
    if (child != no_value) placement.depth = std::max(placement.depth, placements_[child].depth);
  }
  if (placement.route == Route::copied && value.is_input()) {
    // An input that the result overwrites cannot be loaded whole: other devices write parts of it.
    const auto is_dealt = [&](Label label) {
      return loop_of_[label] >= 0 && loop_of_[label] < tiling.output_loops;
    };
    const bool is_shared =
        problem_.limits.in_place && devices_ > 1 && std::ranges::any_of(value.labels, is_dealt);
    placement.whole = placement.depth > 0 && full_elements_[index] <= whole_elements_ && !is_shared;
    if (placement.whole) placement.elements = full_elements_[index];
  }
  if (placement.route == Route::copied && tiling.pipelined) {
    const bool streams = is_result ? tiling.units() > devices_ : placement.made_at() > 0;
    placement.slots = streams ? 2 : 1;
  }
  if (is_result && parts_ == 1 && value.home && value.home->update != Update::plain) {
    placement.paired = placement.route == Route::copied || value.home->dtype != problem_.work_type;
  }
  if (placement.route != Route::direct) {
    placement.slot_bytes =
        aligned_bytes(placement.elements, problem_.work_type) * (placement.paired ? 2 : 1);
  }
  placements_[index] = placement;
}

// A large matrix product in deep tiles rounds no more often than in core. A wide total would only
// take the room of its tiles.
bool Body::is_deep_product(double tiles) const {
  const Value& result = problem_.piece.back();
  const double bytes = aligned_bytes(placements_.back().elements, problem_.work_type);
  if (result.right == no_value ||
      bytes <= cheap_tile_share * static_cast<double>(problem_.limits.memory))
    return false;
  const Labels& left = problem_.piece[result.left].labels;
  const Labels& right = problem_.piece[result.right].labels;
  double terms = 1;
  for (const Label label : left) {
    if (!has(result.labels, label)) terms *= static_cast<double>(problem_.extents[label]);
  }
  const auto lacks_a_label = [&](const Labels& labels) {
    return !std::ranges::all_of(result.labels, [&](Label label) { return has(labels, label); });
  };
  return lacks_a_label(left) && lacks_a_label(right) && terms >= tiles * product_block_terms;
}

void Body::size_total(const Tiling& tiling) {
  const double terms = tiling.positions(tiling.output_loops, count_of(tiling.loops)) / parts_;
  total_type_ = sum_type(problem_.work_type, problem_.limits.widens_sums ? terms : 1);
  if (total_type_ != problem_.work_type && is_deep_product(terms)) total_type_ = problem_.work_type;
  total_bytes_ = total_type_ == problem_.work_type
                     ? 0
                     : aligned_bytes(placements_.back().elements, total_type_);
}

void Body::sink_large_values(double max_bytes) {
  for (int index = count_of(placements_) - 1; index >= 0; --index) {
    const Value& value = problem_.piece[index];
    for (const int child : {value.left, value.right}) {
      if (child == no_value || problem_.piece[child].is_input()) continue;
      if (placements_[child].slot_bytes > max_bytes)
        placements_[child].depth = placements_[index].depth;
    }
  }
}

// A consumer is never shallower than its operands, so sorting keeps a valid order of evaluation.
void Body::sort_by_depth(int loops) {
  depth_starts_.assign(loops + 2, 0);
  for (const Placement& placement : placements_) ++depth_starts_[placement.made_at() + 1];
  std::partial_sum(depth_starts_.begin(), depth_starts_.end(), depth_starts_.begin());
  for (int value = 0; value < count_of(placements_); ++value) {
    Placement& placement = placements_[value];
    placement.position = placement.first = depth_starts_[placement.made_at()]++;
    order_[placement.first] = value;
  }
}

void Body::find_lifetimes() {
  const int end = count_of(placements_) - 1;
  const int first_in_loops = depth_starts_[0];
  for (int index = 0; index <= end; ++index) {
    const Value& value = problem_.piece[index];
    for (const int child : {value.left, value.right}) {
      if (child == no_value) continue;
      const bool hoisted = placements_[child].made_at() < placements_[index].depth;
      placements_[child].last = hoisted ? end : placements_[index].first;
    }
  }
  placements_[end].last = end;

  live_.assign(end + 2, 0);
  live_[0] += total_bytes_;
  live_[end + 1] -= total_bytes_;
  for (int index = 0; index <= end; ++index) {
    Placement& placement = placements_[index];
    // Slots in flight, and the sum in the result's buffer, outlive an iteration.
    if (placement.slots > 1 || (index == end && placement.depth > 0)) {
      placement.first = first_in_loops;
      placement.last = end;
    }
    live_[placement.first] += placement.slot_bytes * placement.slots;
    live_[placement.last + 1] -= placement.slot_bytes * placement.slots;
  }
  std::partial_sum(live_.begin(), live_.end(), live_.begin());
  peak_bytes_ = std::ranges::max(live_);
}

}  // namespace einfold
