#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/errors.h"
#include "device/gpu/candidates.h"
#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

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

// Lines that are further apart than this load more slowly.
constexpr Index distant_bytes = 256 * KiB;

TileFamily family_of(DType dtype) {
  if (accumulator_of(dtype) == DType::float32) return TileFamily::float32;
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

// Whether `tensor` is contiguous over aligned groups of four positions of the space.
bool runs_in_fours(const Digits& digits, Space space, const Groups& groups, StrideOf tensor) {
  if (space.count == 0) return false;
  const Digit& first = digits.at[space.first];
  if (Axis{0, first.a, first.b, first.c}.*tensor != 1 || first.extent % 4 != 0) return false;
  Index unaligned = 0;
  for (const Axes* group : {&groups.m, &groups.n, &groups.k, &groups.batch}) {
    unaligned += std::ranges::count_if(*group, [&](const Axis& x) { return x.*tensor % 4 != 0; });
  }
  return unaligned == 1;
}

// Fills in the side of `operand`, and returns how much more than its size that costs to load.
double plan_side(TiledParams& params, SpaceWriter& writer, const Groups& groups, StrideOf operand,
                 DType dtype) {
  const TileShape shape = tile_shapes[static_cast<int>(family_of(dtype))][params.shape];
  const bool is_rows = operand == &Axis::a;
  const Axes& own = is_rows ? groups.m : groups.n;
  TiledSide& side = is_rows ? params.rows : params.columns;
  const bool runs_along = has_unit_stride(own, operand);
  const bool leads_result = has_unit_stride(own, &Axis::c);
  side.plane = writer.add_plane(own, leads_result ? &Axis::c : operand,
                                leads_result && runs_along ? operand : nullptr,
                                is_rows ? shape.rows() : shape.columns(), rows_in_a_write);
  const bool transposed = side.plane.y.count > 0;
  if (family_of(dtype) == TileFamily::float32 && (is_rows || shape.thread_columns % 4 == 0)) {
    const auto in_fours = [&](Space space, StrideOf tensor) {
      return runs_in_fours(params.digits, space, groups, tensor);
    };
    // In a transposed tile a thread's four rows already follow each other in the operand.
    const bool loadable =
        !is_short_type(dtype) && in_fours(transposed ? side.plane.y : side.plane.x, operand);
    const bool storable = is_rows && in_fours(side.plane.x, &Axis::c);
    side.in_fours = !transposed && (leads_result ? storable : loadable);
    side.vector_loads = loadable && (side.in_fours || (transposed && is_rows));
  }
  side.run_log2 = 4;
  if (runs_along) return transposed ? 1.05 : 1;
  // Along the terms, a warp should touch few lines of the cache, and yet few words of one bank.
  side.run_log2 = size_of(dtype) <= 4 ? 0 : 1;
  if (contiguous_run(groups.k, operand) == 1) return 3;
  const Digit& line = params.digits.at[side.plane.x.first];
  const Index apart = side.plane.x.count == 0 ? 0 : std::abs(is_rows ? line.a : line.b);
  return apart * size_of(dtype) > distant_bytes ? 1.3 : 1.1;
}

// The elements of `tensor` that are contiguous along a space.
double run_along(const Digits& digits, Space space, StrideOf tensor) {
  Index run = 1;
  for (const Digit& digit : std::span(digits.at).subspan(space.first, space.count)) {
    if (std::abs(Axis{0, digit.a, digit.b, digit.c}.*tensor) != run) break;
    run *= digit.extent;
  }
  return static_cast<double>(run);
}

// Short floats leave the tensor cores mostly idle: the time goes to moving them one by one. The
// constants are fitted to 1300 timings of drawn pairs.
double short_seconds(const TiledParams& params, const Groups& groups, TileShape shape,
                     double blocks) {
  const auto run = [&](Space space, StrideOf tensor) {
    return run_along(params.digits, space, tensor);
  };
  const auto reads = [&](const Plane& own, StrideOf operand, double repeats) {
    const double longest =
        std::max({run(own.x, operand), run(own.y, operand), run(params.terms, operand)});
    return (1 + (6 / longest)) * (0.4 + (0.6 * repeats)) * params.terms.volume;
  };
  const auto m = static_cast<double>(volume_of(groups.m));
  const auto n = static_cast<double>(volume_of(groups.n));
  const double row_run = run(params.rows.plane.x, &Axis::c);
  const double scatter =
      row_run > 1 ? 1 + (2.8 / row_run) : 2 + (4.8 / run(params.columns.plane.x, &Axis::c));
  const double elements =
      (m * reads(params.rows.plane, &Axis::a, std::ceil(n / shape.columns()))) +
      (n * reads(params.columns.plane, &Axis::b, std::ceil(m / shape.rows()))) +
      (m * n * params.shares.count * scatter * (params.vector_stores ? 0.66 : 2.4));
  const double chunks =
      std::ceil(std::min<double>(params.shares.length, params.terms.volume) / tile_depth);
  const double block_picoseconds =
      (chunks * (1040 + (tile_depth * (shape.rows() + shape.columns())))) +
      (0.43 * shape.rows() * shape.columns());
  return overlapped(2 * elements * params.batch.volume / copy_rate,
                    std::max<double>(blocks, resident_blocks) * block_picoseconds * 1e-12);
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
  const Index wanted = least_tiles < resident_blocks ? 2 * resident_blocks / least_tiles : 1;
  const Shares shares = share_sum(spec, route, k, std::min(wanted, k / least_share), tile_depth);
  if (shares.count > 1) make_result_dense(groups);

  auto& params = std::get<TiledParams>(route.params);
  SpaceWriter writer(params.digits);
  params.shape = shape_number;
  const double a_waste = plan_side(params, writer, groups, &Axis::a, dtype);
  const double b_waste = plan_side(params, writer, groups, &Axis::b, dtype);
  const Index chunks = ceil_div(shares.length, tile_depth);
  params.vector_stores = params.rows.in_fours && has_unit_stride(groups.m, &Axis::c);
  params.terms = writer.add(groups.k);
  params.batch = writer.add(groups.batch);
  params.shares = shares;
  params.stages = static_cast<std::uint32_t>(std::min(chunks, best_stages));

  // Loads and stores take issue slots too, which small tiles spread over fewer multiplications.
  const double blocks = static_cast<double>(params.rows.plane.tiles) * params.columns.plane.tiles *
                        params.batch.volume * shares.count;
  const double load_weight = kind_of(dtype) == Kind::complex ? 3 : 8;
  const double per_term = (shape.rows() * shape.columns()) +
                          (load_weight * ((shape.rows() * a_waste) + (shape.columns() * b_waste)));
  const auto terms = static_cast<double>(round_up(std::min<Index>(shares.length, k), 4));
  const double arithmetic = std::max<double>(blocks, multiprocessors) * per_term * (terms + 4) /
                            (efficiency_of(dtype) * multiplication_rate(dtype));

  route.arithmetic_seconds = std::max<double>(blocks, multiprocessors) * shape.rows() *
                             shape.columns() * terms / multiplication_rate(dtype);

  // A thread's neighbours hold the next 8 rows, but only the next 4 columns, and no other batch.
  double write_waste = has_unit_stride(groups.batch, &Axis::c) ? 3 : 1;
  if (has_unit_stride(groups.n, &Axis::c)) write_waste = size_of(dtype) <= 4 ? 1.6 : 1.15;
  const double elements = (a_waste * static_cast<double>(m * k)) +
                          (b_waste * static_cast<double>(n * k)) +
                          (write_waste * static_cast<double>(m * n));
  const double memory = elements * static_cast<double>(batch * size_of(dtype)) / copy_rate;
  const double latency = chunk_latency * static_cast<double>(chunks + 2);
  route.seconds +=
      launch_seconds + (is_short_type(dtype) ? short_seconds(params, groups, shape, blocks)
                                             : overlapped(latency, overlapped(memory, arithmetic)));
  if (blocks > static_cast<double>(max_positions)) route.seconds = HUGE_VAL;
  account_for(shares, spec, route);
  return route;
}

std::optional<Route> best_shape(const KernelSpec& spec, bool may_pack, int first_shape = 0) {
  std::optional<Route> best;
  const int shapes =
      family_of(spec.input_type) == TileFamily::other ? first_shape + 1 : shapes_per_family;
  for (const bool swapped : {false, true}) {
    const Arrangement arrangement(spec, swapped, may_pack);
    for (int shape = first_shape; shape < shapes; ++shape) {
      const Route route = plan_shape(spec, arrangement, shape);
      if (route.seconds < (best ? best->seconds : HUGE_VAL)) best = route;
    }
  }
  return best;
}

}  // namespace

std::optional<Route> tiled_route(const KernelSpec& spec) { return best_shape(spec, true); }

std::optional<Route> portable_tiled_route(const KernelSpec& spec) {
  if (is_short_type(spec.input_type)) return std::nullopt;
  static_assert(portable_shape + 1 == shapes_per_family);
  std::optional<Route> route = best_shape(spec, true, portable_shape);
  if (!route) return route;
  auto& params = std::get<TiledParams>(route->params);
  params.portable = true;
  params.stages = 1;  // plain loads have arrived before the next begin
  return route;
}

Route plain_route(const KernelSpec& spec) {
  KernelSpec bare = spec;
  bare.workspace_bytes = 0;
  std::optional<Route> route = best_shape(bare, false);
  if (!route) fail_internal("a product has no plain one to fall back on");
  return *route;
}

}  // namespace einfold::gpu
