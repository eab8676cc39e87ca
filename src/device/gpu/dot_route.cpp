#include <algorithm>
#include <bit>

#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

constexpr Index busy_threads = multiprocessors * 1024;
constexpr Index least_terms_per_lane = 4;

// Every multiplication loads both factors, so the caches are the limit.
constexpr double cached_bytes_rate = 5e12;
constexpr double term_latency = 60e-9;

// Adjacent threads that read elements far apart use one in this many of those that they fetch.
constexpr double scattered_waste = 6;

// With fewer results, blocks that repeat would be too few for the GPU.
constexpr Index least_results_to_repeat = Index{1} << 18;

// Takes the outer axes from `kept`. Those that are innermost in an operand come first, so that a
// block uses all of what it fetches.
Axes take_repeats(Axes& kept) {
  if (kept.size() < 3 || volume_of(kept) < least_results_to_repeat) return {};
  Index inner = 1;
  const auto outer = std::ranges::find_if(kept, [&](const Axis& axis) {
    if (round_up(inner, block_threads) * 8 <= inner * 9) return true;
    inner *= axis.extent;
    return false;
  });
  Axes repeats(outer, kept.end());
  if (volume_of(repeats) < dot_repeats) return {};
  kept.erase(outer, kept.end());
  std::ranges::stable_sort(repeats, {}, [](const Axis& axis) {
    const auto distance = [](Index stride) { return stride == 0 ? size_limit : std::abs(stride); };
    return std::min(distance(axis.a), distance(axis.b));
  });
  return repeats;
}

}  // namespace

std::optional<Route> dot_route(const KernelSpec& spec) {
  Groups groups = group_axes(spec.axes);
  const Index results = elements_of(spec.axes, &Axis::c);
  const Index terms = volume_of(spec.axes) / results;
  const StrideOf larger =
      elements_of(spec.axes, &Axis::b) > elements_of(spec.axes, &Axis::a) ? &Axis::b : &Axis::a;
  const StrideOf leader = elements_of(spec.axes, larger) > 2 * results ? larger : &Axis::c;

  // Lanes share a sum where it is contiguous, or where the results alone would leave the GPU idle.
  const bool adjacent = has_unit_stride(groups.k, larger);
  const Index for_occupancy = std::min<Index>(busy_threads / results, block_threads);
  const Index most = adjacent
                         ? std::max<Index>(for_occupancy, 32)
                         : std::min(for_occupancy, block_threads / std::min<Index>(results, 32));
  const auto lanes = std::bit_floor(
      static_cast<std::uint32_t>(std::max<Index>(std::min(most, terms / least_terms_per_lane), 1)));
  const Index wanted = std::min(2 * busy_threads / (results * lanes), terms / (Index{lanes} * 64));
  Route route{DotParams{}};
  const Shares shares = share_sum(spec, route, terms, wanted, lanes);
  if (shares.count > 1) make_result_dense(groups);

  Axes kept = groups.m;
  for (const Axes* group : {&groups.n, &groups.batch})
    kept.insert(kept.end(), group->begin(), group->end());
  sort_by_stride(kept, leader);
  sort_by_stride(groups.k, larger);
  auto& params = std::get<DotParams>(route.params);
  SpaceWriter writer(params.digits);
  const Axes& across_threads = (adjacent && lanes > 1) || kept.empty() ? groups.k : kept;
  const auto waste = [&](StrideOf operand) {
    const bool scattered = !across_threads.empty() && std::abs(across_threads[0].*operand) > 1;
    return scattered && terms > dot_short_terms ? scattered_waste : 1;
  };
  const double loads = waste(&Axis::a) + waste(&Axis::b);
  if (terms <= dot_short_terms && shares.count == 1)
    params.repeats = writer.add(take_repeats(kept));
  params.results = writer.add(kept);
  params.terms = writer.add(groups.k);
  params.shares = shares;
  params.lanes_log2 = std::countr_zero(lanes);
  params.lanes_adjacent = adjacent;
  params.multiplies = spec.operation == EINFOLD_PRODUCT;

  const double loaded = loads * static_cast<double>(results) * static_cast<double>(terms) *
                        static_cast<double>(std::max<Index>(size_of(spec.input_type), 8));
  route.seconds = launch_seconds + (term_latency * shares.length / lanes) +
                  overlapped(1.2 * seconds_to_move_all(spec), loaded / cached_bytes_rate);
  route.arithmetic_seconds = static_cast<double>(results) * static_cast<double>(terms) /
                             multiplication_rate(spec.input_type);
  account_for(shares, spec, route);
  return route;
}

}  // namespace einfold::gpu
