#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

int knob(const char* name, int usual) {
  const char* text = std::getenv(name);
  return text == nullptr ? usual : std::atoi(text);
}

constexpr Index resident_blocks = 2 * multiprocessors;
constexpr Index least_share = Index{8} * tile_depth;
constexpr double chunk_latency = 0.5e-6;

// An operand that is much smaller than c stays in the cache, where its order hardly matters.
constexpr Index negligible_ratio = 8;

TileFamily family_of(DType dtype) {
  if (dtype == DType::float32) return TileFamily::float32;
  if (dtype == DType::float64) return TileFamily::float64;
  return dtype == DType::complex64 ? TileFamily::complex64 : TileFamily::other;
}

// One operand's side of c: its rows or its columns.
struct Side {
  Plane plane;
  std::uint32_t run_log2;
};

Side plan_side(SpaceWriter& writer, const Axes& all, const Axes& own, StrideOf operand,
               Index tile) {
  const bool matters = elements_of(all, operand) * negligible_ratio > elements_of(all, &Axis::c);
  const bool runs_along = has_unit_stride(own, operand);
  const bool leads_result = has_unit_stride(own, &Axis::c);
  Plane plane;
  if (!matters || (leads_result && !runs_along)) {
    plane = writer.add_plane(own, &Axis::c, nullptr, tile, tile);
  } else if (leads_result) {
    const Index run = knob("K_RUN", 8);
    plane = writer.add_plane(own, &Axis::c, operand, tile, tile % run == 0 ? run : 8);
  } else {
    plane = writer.add_plane(own, operand, nullptr, tile, tile);
  }
  return {plane, static_cast<std::uint32_t>(runs_along ? 4 : knob("K_P", 2))};
}

Route plan_shape(const KernelSpec& spec, bool swapped, std::uint32_t shape_number) {
  const TileShape shape = tile_shapes[static_cast<int>(family_of(spec.input_type))][shape_number];
  Axes axes = swapped ? with_operands_swapped(spec.axes) : spec.axes;
  Groups groups = group_axes(axes);
  const Index k = volume_of(groups.k);
  const Index least_tiles = ceil_div(volume_of(groups.m), shape.rows()) *
                            ceil_div(volume_of(groups.n), shape.columns()) *
                            volume_of(groups.batch);
  const Index wanted =
      least_tiles < resident_blocks ? knob("K_WAVES", 2) * resident_blocks / least_tiles : 1;
  const Shares shares = share_sum(spec, k, std::min(wanted, k / least_share), tile_depth);
  if (shares.count > 1) groups = group_axes(axes = with_dense_result(axes));

  const bool b_runs = has_unit_stride(groups.k, &Axis::b);
  const bool a_runs = has_unit_stride(groups.k, &Axis::a);
  const bool b_larger = elements_of(axes, &Axis::b) > elements_of(axes, &Axis::a);
  sort_by_stride(groups.k, (a_runs == b_runs ? b_larger : b_runs) ? &Axis::b : &Axis::a);

  TiledParams params{};
  SpaceWriter writer(params.digits);
  const Side rows = plan_side(writer, axes, groups.m, &Axis::a, shape.rows());
  const Side columns = plan_side(writer, axes, groups.n, &Axis::b, shape.columns());
  params.rows = rows.plane;
  params.columns = columns.plane;
  params.row_run_log2 = rows.run_log2;
  params.column_run_log2 = columns.run_log2;
  params.terms = writer.add(groups.k);
  params.batch = writer.add(groups.batch);
  params.shares = shares;
  params.shape = shape_number;
  const Index chunks = ceil_div(shares.length, tile_depth);
  params.stages = static_cast<std::uint32_t>(
      std::min<Index>(chunks, size_of(spec.input_type) > 8 ? 1 : knob("K_STAGES", 2)));

  // Loads and stores take issue slots too, which small tiles spread over fewer multiplications.
  const double blocks = static_cast<double>(rows.plane.tiles) * columns.plane.tiles *
                        params.batch.volume * shares.count;
  const double efficiency = spec.input_type == DType::complex128 ? 0.35 : 0.9;
  const double load_weight = kind_of(spec.input_type) == Kind::complex ? 3 : 8;
  const double per_term =
      (shape.rows() * shape.columns()) + (load_weight * (shape.rows() + shape.columns()));
  const auto terms = static_cast<double>(round_up(std::min<Index>(shares.length, k), 4));
  const double arithmetic = std::max<double>(blocks, multiprocessors) * per_term * (terms + 4) /
                            (efficiency * multiplication_rate(spec.input_type));

  // A thread's neighbours hold the next 8 rows but only the next 4 columns, and never the next
  // batch.
  const auto waste = [&](StrideOf tensor, bool in_runs) {
    const StrideOf own =
        tensor == &Axis::c || !swapped ? tensor : (tensor == &Axis::a ? &Axis::b : &Axis::a);
    return seconds_to_move(spec, own) * (in_runs ? 1 : 3);
  };
  const bool k_follows_a = contiguous_run(groups.k, &Axis::a) > 1;
  const bool k_follows_b = contiguous_run(groups.k, &Axis::b) > 1;
  const double narrow = size_of(spec.input_type) <= 4 ? 1.6 : 1.15;
  const double memory = waste(&Axis::a, k_follows_a || has_unit_stride(groups.m, &Axis::a)) +
                        waste(&Axis::b, k_follows_b || has_unit_stride(groups.n, &Axis::b)) +
                        (waste(&Axis::c, !has_unit_stride(groups.batch, &Axis::c)) *
                         (has_unit_stride(groups.n, &Axis::c) ? narrow : 1));
  Route route{params,
              launch_seconds + (chunk_latency * static_cast<double>(chunks + 2)) +
                  overlapped(memory, arithmetic),
              swapped};
  if (blocks > static_cast<double>(max_positions)) route.seconds = HUGE_VAL;
  account_for(shares, spec, route);
  return route;
}

}  // namespace

std::optional<Route> tiled_route(const KernelSpec& spec) {
  std::optional<Route> best;
  const int shapes = family_of(spec.input_type) == TileFamily::other ? 1 : shapes_per_family;
  for (const bool swapped : {false, true}) {
    for (int shape = 0; shape < shapes; ++shape) {
      if (shapes > 1 && knob("K_SHAPE", shape) != shape) continue;
      const Route route = plan_shape(spec, swapped, shape);
      if (route.seconds < (best ? best->seconds : HUGE_VAL)) best = route;
    }
  }
  return best;
}

}  // namespace einfold::gpu
