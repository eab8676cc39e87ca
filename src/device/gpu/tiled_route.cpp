#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/errors.h"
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

// Two stages leave most of the first-level cache to the loads in flight. More were slower.
constexpr Index best_stages = 2;

// A warp writes this many adjacent rows at once.
constexpr Index rows_in_a_write = 8;

// An operand that is this much smaller than the largest tensor is read again and again from the
// cache. Packing it in the order of its tiles costs little, once the product takes a while.
constexpr Index small_ratio = 32;
constexpr double least_seconds_to_pack = 40e-6;

TileFamily family_of(DType dtype) {
  if (dtype == DType::float32) return TileFamily::float32;
  if (dtype == DType::float64) return TileFamily::float64;
  return dtype == DType::complex64 ? TileFamily::complex64 : TileFamily::other;
}

// The share of the vendor's rate that the inner loop reaches.
double efficiency_of(DType dtype) {
  if (dtype == DType::complex128) return 0.35;
  return dtype == DType::float64 ? 0.7 : 0.8;
}

// The product with its operands in the kernel's order, and the small ones packed.
struct Arrangement {
  Groups groups;
  Route route{TiledParams{}};

  Arrangement(const KernelSpec& spec, bool swapped, bool may_pack)
      : groups(group_axes(swapped ? with_operands_swapped(spec.axes) : spec.axes)) {
    route.swapped = swapped;
    std::array<Index, 3> sizes{};
    for (size_t i = 0; i < 3; ++i) sizes[i] = elements_of(spec.axes, tensors[i]);
    if (swapped) std::swap(sizes[0], sizes[1]);
    const bool a_runs = has_unit_stride(groups.k, &Axis::a);
    const bool b_runs = has_unit_stride(groups.k, &Axis::b);
    const bool lopsided = std::max(sizes[0], sizes[1]) > small_ratio * std::min(sizes[0], sizes[1]);
    const bool follow_b = a_runs == b_runs || lopsided ? sizes[1] > sizes[0] : b_runs;
    sort_by_stride(groups.k, follow_b ? &Axis::b : &Axis::a);
    if (!may_pack || seconds_to_move_all(spec) < least_seconds_to_pack) return;
    for (size_t i = 0; i < 2; ++i) {
      Axes& own = i == 0 ? groups.m : groups.n;
      sort_by_stride(own, &Axis::c);
      const Index bytes = round_up(sizes[i] * size_of(spec.input_type), workspace_alignment);
      if (sizes[i] * small_ratio > std::ranges::max(sizes) ||
          route.workspace_bytes + bytes > spec.workspace_bytes ||
          contiguous_run(own, tensors[i]) >= std::min<Index>(volume_of(own), 16)) {
        continue;
      }
      pack(std::array{&own, &groups.k, &groups.batch}, tensors[i], spec.input_type, route);
    }
  }
};

// One operand's side of c: its rows or its columns.
struct Side {
  Plane plane;
  std::uint32_t run_log2;
  double waste;  // how much more than its size the operand costs to load
};

Side plan_side(SpaceWriter& writer, const Axes& own, const Axes& terms, StrideOf operand,
               Index tile, DType dtype) {
  const bool runs_along = has_unit_stride(own, operand);
  const bool leads_result = has_unit_stride(own, &Axis::c);
  const Plane plane =
      writer.add_plane(own, leads_result ? &Axis::c : operand,
                       leads_result && runs_along ? operand : nullptr, tile, rows_in_a_write);
  if (runs_along) return {plane, 4, plane.y.count > 0 ? 1.05 : 1};
  // Along the terms, a warp should touch few lines of the cache, and yet few words of one bank.
  return {plane, size_of(dtype) <= 4 ? 0U : 1U, contiguous_run(terms, operand) > 1 ? 1.1 : 3};
}

Route plan_shape(const KernelSpec& spec, Arrangement arrangement, std::uint32_t shape_number) {
  const DType dtype = spec.input_type;
  const TileShape shape = tile_shapes[static_cast<int>(family_of(dtype))][shape_number];
  auto& [groups, route] = arrangement;
  const Index m = volume_of(groups.m);
  const Index n = volume_of(groups.n);
  const Index k = volume_of(groups.k);
  const Index batch = volume_of(groups.batch);
  const Index least_tiles = ceil_div(m, shape.rows()) * ceil_div(n, shape.columns()) * batch;
  const Index wanted =
      least_tiles < resident_blocks ? knob("K_WAVES", 2) * resident_blocks / least_tiles : 1;
  const Shares shares = share_sum(spec, route, k, std::min(wanted, k / least_share), tile_depth);
  if (shares.count > 1) make_result_dense(groups);

  auto& params = std::get<TiledParams>(route.params);
  SpaceWriter writer(params.digits);
  const Side rows = plan_side(writer, groups.m, groups.k, &Axis::a, shape.rows(), dtype);
  const Side columns = plan_side(writer, groups.n, groups.k, &Axis::b, shape.columns(), dtype);
  const Index chunks = ceil_div(shares.length, tile_depth);
  params.rows = rows.plane;
  params.columns = columns.plane;
  params.row_run_log2 = rows.run_log2;
  params.column_run_log2 = columns.run_log2;
  params.terms = writer.add(groups.k);
  params.batch = writer.add(groups.batch);
  params.shares = shares;
  params.shape = shape_number;
  params.stages = static_cast<std::uint32_t>(std::min(chunks, best_stages));

  // Loads and stores take issue slots too, which small tiles spread over fewer multiplications.
  const double blocks = static_cast<double>(rows.plane.tiles) * columns.plane.tiles *
                        params.batch.volume * shares.count;
  const double load_weight = kind_of(dtype) == Kind::complex ? 3 : 8;
  const double per_term =
      (shape.rows() * shape.columns()) +
      (load_weight * ((shape.rows() * rows.waste) + (shape.columns() * columns.waste)));
  const auto terms = static_cast<double>(round_up(std::min<Index>(shares.length, k), 4));
  const double arithmetic = std::max<double>(blocks, multiprocessors) * per_term * (terms + 4) /
                            (efficiency_of(dtype) * multiplication_rate(dtype));

  // A thread's neighbours hold the next 8 rows, but only the next 4 columns, and no other batch.
  double write_waste = has_unit_stride(groups.batch, &Axis::c) ? 3 : 1;
  if (has_unit_stride(groups.n, &Axis::c)) write_waste = size_of(dtype) <= 4 ? 1.6 : 1.15;
  const double elements = (rows.waste * static_cast<double>(m * k)) +
                          (columns.waste * static_cast<double>(n * k)) +
                          (write_waste * static_cast<double>(m * n));
  const double memory = elements * static_cast<double>(batch * size_of(dtype)) / copy_rate;
  route.seconds += launch_seconds + overlapped(chunk_latency * static_cast<double>(chunks + 2),
                                               overlapped(memory, arithmetic));
  if (blocks > static_cast<double>(max_positions)) route.seconds = HUGE_VAL;
  account_for(shares, spec, route);
  return route;
}

std::optional<Route> best_shape(const KernelSpec& spec, bool may_pack) {
  std::optional<Route> best;
  const int shapes = family_of(spec.input_type) == TileFamily::other ? 1 : shapes_per_family;
  for (const bool swapped : {false, true}) {
    const Arrangement arrangement(spec, swapped, may_pack && knob("K_PACK", 1) != 0);
    for (int shape = 0; shape < shapes; ++shape) {
      if (shapes > 1 && knob("K_SHAPE", shape) != shape) continue;
      const Route route = plan_shape(spec, arrangement, shape);
      if (route.seconds < (best ? best->seconds : HUGE_VAL)) best = route;
    }
  }
  return best;
}

}  // namespace

std::optional<Route> tiled_route(const KernelSpec& spec) { return best_shape(spec, true); }

Route plain_route(const KernelSpec& spec) {
  KernelSpec bare = spec;
  bare.workspace_bytes = 0;
  std::optional<Route> route = best_shape(bare, false);
  if (!route) fail_internal("a split product has no plain one to fall back on");
  return *route;
}

}  // namespace einfold::gpu
