#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "device/gpu/box_layout.h"
#include "device/gpu/box_model.h"
#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

// A search for boxes takes 0.3 ms or more, so it must have this much to gain.
constexpr double least_gain_seconds = 15e-6;
constexpr double least_gain_ratio = 1.1;

// A trial takes this long, and a search about as long as one run of the product. With the least
// number of trials, its box is 2% slower on average than the best that the model knows.
constexpr double seconds_per_trial = 0.2e-6;
constexpr double least_trials = 1000;
constexpr double most_trials = 4000;

// At first a search accepts a box that is this much slower, to get away from a local minimum.
constexpr double first_tolerance = 0.05;

// Measured over modelled times on an H100. The `tiled` and `skinny` kernels are slower than
// modelled for each large tensor whose innermost axes are a batch, or do not fill two sectors
// evenly.
constexpr double usual_correction = 0.95;
constexpr double inner_batch_correction = 1.8;
constexpr double short_lines_correction = 1.2;

// An operand this much smaller than the largest tensor may be packed, which frees the box from
// having to cover its runs. Packing overlaps with the start of the product.
constexpr Index packing_ratio = 8;
constexpr double packing_share = 0.7;

constexpr Index least_steps_in_share = 4;

// A shared sum has at most one box for each multiprocessor, with a part of 8 KiB for each warp.
constexpr Index most_bytes_of_shares = multiprocessors * multiplying_warps * 8 * KiB;

// The larger operand is a, whose order the terms follow.
bool is_swapped(const KernelSpec& spec) {
  return elements_of(spec.axes, &Axis::b) > elements_of(spec.axes, &Axis::a);
}

double layout_correction(Groups groups, StrideOf tensor, DType dtype) {
  if (has_unit_stride(groups.batch, tensor)) return inner_batch_correction;
  Index line = 0;
  for (Axes* group : {&groups.m, &groups.n, &groups.k}) {
    sort_by_stride(*group, tensor);
    line = std::max(line, contiguous_run(*group, tensor) * size_of(dtype));
  }
  return line > sector_bytes && line % sector_bytes == 0 ? 1 : short_lines_correction;
}

// The other models also choose the layouts in checkpoints, so they are corrected here and not
// there.
double expected_seconds(const KernelSpec& spec, const Route& route) {
  if (!std::holds_alternative<TiledParams>(route.params) &&
      !std::holds_alternative<SkinnyParams>(route.params)) {
    return usual_correction * route.seconds;
  }
  const Groups groups = group_axes(spec.axes);
  return usual_correction * route.seconds *
         layout_correction(groups, is_swapped(spec) ? &Axis::b : &Axis::a, spec.input_type) *
         layout_correction(groups, &Axis::c, spec.input_type);
}

bool can_box(const KernelSpec& spec) {
  return spec.operation == EINFOLD_PRODUCT && is_blas_type(spec.input_type) &&
         spec.output_type == spec.input_type && count_of(spec.axes) <= max_box_axes &&
         !spec.axes.empty();
}

bool is_worth_a_search(const KernelSpec& spec, const Route& rival) {
  // Small products leave here, before anything is computed.
  if (rival.seconds < least_gain_seconds / 2 || !can_box(spec)) return false;
  const double floor =
      std::max(seconds_to_move_all(spec),
               static_cast<double>(volume_of(spec.axes)) / multiplication_rate(spec.input_type));
  return expected_seconds(spec, rival) >
         std::max(floor + least_gain_seconds, floor * least_gain_ratio);
}

// What packing the smaller operand takes, or 0 if it is too large for that to pay.
Index packed_bytes(const KernelSpec& spec) {
  const auto [smaller, larger] =
      std::minmax({elements_of(spec.axes, &Axis::a), elements_of(spec.axes, &Axis::b)});
  if (smaller > std::max(larger, elements_of(spec.axes, &Axis::c)) / packing_ratio) return 0;
  return round_up(smaller * size_of(spec.input_type), workspace_alignment);
}

// The axes once b is packed, with its columns in c's order and then its terms in a's.
Axes with_b_packed(const KernelSpec& spec, Route& route) {
  Groups groups = group_axes(spec.axes);
  sort_by_stride(groups.n, &Axis::c);
  sort_by_stride(groups.k, &Axis::a);
  pack(std::array{&groups.n, &groups.k, &groups.batch}, &Axis::b, spec.input_type, route);
  route.seconds *= packing_share;
  for (const Axes* group : {&groups.n, &groups.k, &groups.batch})
    groups.m.insert(groups.m.end(), group->begin(), group->end());
  return simplify(groups.m);
}

// Looks for the tiles of the fastest box. It is repeatable, since its seed is fixed.
class BoxSearch {
 public:
  BoxSearch(const KernelSpec& spec, const Route& route)
      : spec_(spec),
        route_(route),
        size_(static_cast<int>(size_of(spec.input_type))),
        is_complex_(kind_of(spec.input_type) == Kind::complex),
        params_(unit_boxes(spec.axes, size_)) {
    for (size_t i = 0; i < bytes_.size(); ++i)
      bytes_[i] = static_cast<double>(elements_of(spec.axes, tensors[i]) * size_);
    best_.fill(1);
  }

  std::optional<Route> run(int trials) {
    trials -= grow();
    wander(trials);
    Route route = route_;
    if (seconds_of(best_) == HUGE_VAL || Index{params_.boxes} * params_.steps > max_positions)
      return std::nullopt;
    route.seconds += boxed_seconds(params_, bytes_, size_, is_complex_);
    order_boxes();
    if (params_.shares.count > 1) make_c_dense();
    route.params = params_;
    account_for(params_.shares, spec_, route);
    return route;
  }

 private:
  using Tiles = std::array<int, max_box_axes>;

  // Leaves the box in params_.
  double seconds_of(const Tiles& tiles) {
    for (int i = 0; i < params_.axis_count; ++i) params_.axes[i].tile = tiles[i];
    if (!lay_out_box(params_, size_, is_complex_)) return HUGE_VAL;
    const Index wanted =
        std::min(multiprocessors / params_.boxes, params_.steps / least_steps_in_share);
    params_.shares = {1, static_cast<std::uint32_t>(params_.steps), 0};
    if (wanted <= 1) return boxed_seconds(params_, bytes_, size_, is_complex_);
    params_.shares = share_sum(spec_, route_, params_.steps, wanted, 1);
    return boxed_seconds(params_, bytes_, size_, is_complex_) + launch_seconds +
           (2 * params_.shares.count * bytes_[2] / copy_rate);
  }

  // The least multiple of `unit` that cuts the axis into as few tiles as `wanted` does.
  int even_tile(int axis, Index wanted, Index unit) const {
    const Index extent = params_.axes[axis].extent;
    return static_cast<int>(
        std::min(round_up(ceil_div(extent, ceil_div(extent, wanted)), unit), extent));
  }

  // Doubles the tile that gains most, while any does. Returns the number of trials.
  int grow() {
    int trials = 0;
    for (Tiles start{}; start != best_;) {
      start = best_;
      for (int axis = 0; axis < params_.axis_count; ++axis) {
        if (start[axis] == params_.axes[axis].extent) continue;
        Tiles tiles = start;
        tiles[axis] = std::min(2 * start[axis], params_.axes[axis].extent);
        keep_if_best(tiles, seconds_of(tiles));
        ++trials;
      }
    }
    return trials;
  }

  // Each trial scales one to three tiles by a half to two, and rounds them to 1, 2, 4 or 8.
  void wander(int trials) {
    std::minstd_rand random;
    const auto below = [&](int count) { return static_cast<int>(random() >> 8U) % count; };
    Tiles current = best_;
    double current_seconds = least_seconds_;
    for (int left = trials; left > 0; --left) {
      Tiles tiles = current;
      for (int changes = 1 + below(3); changes > 0; --changes) {
        const int axis = below(params_.axis_count);
        const Index wanted = ceil_div(Index{tiles[axis]} * (2 + below(7)), 4);
        tiles[axis] = even_tile(axis, wanted, Index{1} << below(4));
      }
      if (tiles == current) continue;
      const double seconds = seconds_of(tiles);
      if (seconds >= current_seconds * (1 + (first_tolerance * left / trials))) continue;
      current = tiles;
      current_seconds = seconds;
      keep_if_best(tiles, seconds);
    }
  }

  void keep_if_best(const Tiles& tiles, double seconds) {
    if (seconds >= least_seconds_) return;
    best_ = tiles;
    least_seconds_ = seconds;
  }

  // Boxes run together if they use the same or nearby memory of large tensors.
  void order_boxes() {
    const auto nearness = [&](int number) {
      const BoxAxis& axis = params_.axes[number];
      double total = 0;
      for (int tensor = 0; tensor < (axis.role == BoxAxis::term ? 2 : 3); ++tensor) {
        const Index distance = std::abs(axis.strides[tensor] * axis.tile);
        total += bytes_[tensor] / static_cast<double>((2 * sector_bytes) + distance);
      }
      return total;
    };
    const std::span order(params_.box_order, params_.axis_count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), nearness);
  }

  // Shares of a sum are written densely, in c's order.
  void make_c_dense() {
    Index stride = size_;
    for (const int number : axes_of(params_, 2)) {
      params_.axes[number].strides[2] = stride;
      stride *= params_.axes[number].extent;
    }
  }

  const KernelSpec& spec_;
  const Route& route_;
  int size_;
  bool is_complex_;
  BoxedParams params_;
  std::array<double, 3> bytes_{};
  Tiles best_{};
  double least_seconds_ = HUGE_VAL;
};

}  // namespace

std::optional<Route> boxed_route(const KernelSpec& spec) {
  if (!can_box(spec)) return std::nullopt;
  Route route{BoxedParams{}, 0, is_swapped(spec)};
  KernelSpec ordered = spec;
  if (route.swapped) ordered.axes = with_operands_swapped(spec.axes);
  const double seconds = seconds_to_move_all(spec) + (static_cast<double>(volume_of(spec.axes)) /
                                                      multiplication_rate(spec.input_type));
  const auto trials =
      static_cast<int>(std::clamp(seconds / seconds_per_trial, least_trials, most_trials));
  std::optional<Route> best = BoxSearch(ordered, route).run(trials);

  const Index bytes = packed_bytes(spec);
  if (bytes == 0 || bytes > spec.workspace_bytes) return best;
  ordered.axes = with_b_packed(ordered, route);
  const std::optional<Route> packed = BoxSearch(ordered, route).run(trials);
  return packed && (!best || packed->seconds < best->seconds) ? packed : best;
}

Route boxed_if_faster(const KernelSpec& spec, const Route& rival) {
  if (!is_worth_a_search(spec, rival)) return rival;
  const std::optional<Route> boxed = boxed_route(spec);
  return boxed && boxed->seconds < expected_seconds(spec, rival) ? *boxed : rival;
}

Index boxed_workspace(const KernelSpec& spec, const Route& rival) {
  if (!is_worth_a_search(spec, rival)) return 0;
  const Index results = elements_of(spec.axes, &Axis::c) * size_of(spec.output_type);
  const bool may_share = 2 * results <= most_bytes_of_shares;
  return packed_bytes(spec) +
         (may_share ? std::min(multiprocessors * results, most_bytes_of_shares) : 0);
}

}  // namespace einfold::gpu
