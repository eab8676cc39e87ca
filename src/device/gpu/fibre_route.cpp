#include "device/gpu/fibre_route.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "device/gpu/spaces.h"

namespace einfold::gpu {
namespace {

// Measured on an H200. A shorter segment costs more to find and to add up than it saves.
constexpr Index least_segment = 256;

// The tasks of all segments: enough that none holds the GPU up for long, and few enough that those
// which find no parent to help cost little.
constexpr Index most_row_segment_tasks = 8192;
constexpr Index most_tile_segment_tasks = 512;

constexpr Index most_segment_bytes = 16 * MiB;
constexpr Index row_vector_bytes = 16;
constexpr Index most_lanes = 32;

// A thread with more terms than this would keep the rest of its block waiting.
constexpr Index most_thread_terms = 48;

std::uint32_t log2_at_least(Index value) {
  return std::bit_width(static_cast<std::uint64_t>(std::max<Index>(value, 1) - 1));
}

bool is_contiguous_in_operands(const Axis& axis) {
  return axis.a >= 0 && axis.b >= 0 && std::max(axis.a, axis.b) == 1;
}

FibreAddressing flattened(const Addressing& given) {
  FibreAddressing flat{
      .base = 0, .stride = given.stride, .count = given.count, .indices{}, .strides{}};
  for (int i = 0; i < given.count; ++i) {
    const Coordinate& coordinate = given.coordinates.at(i);
    flat.base -= coordinate.origin * coordinate.stride;
    flat.indices[i] = coordinate.indices;
    flat.strides[i] = coordinate.stride;
  }
  return flat;
}

// Whether every offset in a tensor, but along the axis `row`, is a multiple of `count` elements.
bool is_aligned(const FibreProduct& product, StrideOf tensor, const Axis& row, Index count) {
  const auto [items, data] = [&]() -> std::pair<Addressing, const void*> {
    if (tensor == &Axis::a) return {Addressing{product.a_stride}, product.a};
    if (tensor == &Axis::b) return {product.in_b, product.b};
    return {product.in_c, product.c};
  }();
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  Index strides = items.stride;
  for (int i = 0; i < items.count; ++i) strides |= items.coordinates.at(i).stride;
  for (const Axis& axis : product.axes) strides |= axis.c == row.c ? 0 : axis.*tensor;
  return strides % count == 0 && address % (count * size_of(product.dtype)) == 0;
}

bool has_vectors(const FibreProduct& product, const Axis& row, Index count) {
  return row.c == 1 && row.extent % count == 0 &&
         std::ranges::all_of(std::array{&Axis::a, &Axis::b, &Axis::c}, [&](StrideOf tensor) {
           return row.*tensor == 0 || (row.*tensor == 1 && is_aligned(product, tensor, row, count));
         });
}

// And the results of each thread.
std::pair<FibreKernel, Index> row_kernel(const FibreProduct& product, const Axes& kept) {
  using enum FibreKernel;
  if (!is_blas_type(product.dtype)) return {rows, 1};
  const Axis row = kept.empty() ? Axis{1, 0, 1, 1} : kept[0];
  const Index count = row_vector_bytes / size_of(product.dtype);
  const bool in_vectors = !kept.empty() && has_vectors(product, row, count);
  if (product.axes.size() > kept.size() || kept.size() > 1 || row.a != 0 || row.b != 1 ||
      row.c != 1 || product.in_b.count != 1 || product.in_b.stride != 0) {
    return in_vectors ? std::pair(vector_rows, count) : std::pair(rows, Index{1});
  }
  if (in_vectors && row.extent >= 4 * count) return {scaled_vectors, scaled_row_vectors * count};
  if (row.extent > 16 && count > 1) return {scaled_rows, scaled_row_elements};
  return {scaled_elements, 1};
}

void plan_rows(const FibreProduct& product, FibreParams& params) {
  Axes kept;
  Axes summed;
  for (const Axis& axis : product.axes) (axis.c == 0 ? summed : kept).push_back(axis);
  sort_by_stride(kept, &Axis::c);
  sort_by_stride(summed, product.b == nullptr ? &Axis::a : &Axis::b);
  // Reads outnumber writes, so adjacent threads follow the operands.
  const auto is_run = [](const Axis& axis) {
    return is_contiguous_in_operands(axis) && axis.extent >= 8;
  };
  const auto run = std::ranges::find_if(kept, is_run);
  const bool follows_terms = run == kept.end() && !summed.empty() && is_run(summed[0]);
  if (run != kept.end()) std::rotate(kept.begin(), run, run + 1);

  const auto [kernel, per_thread] =
      follows_terms ? std::pair(FibreKernel::rows, Index{1}) : row_kernel(product, kept);
  params.kernel = kernel;
  SpaceWriter spaces(params.digits);
  params.results = spaces.add(kept);
  params.terms = spaces.add(summed);

  const Index threads = ceil_div(params.results.volume, per_thread);
  params.lanes_log2 = follows_terms ? 0 : log2_at_least(std::min<Index>(threads, most_lanes));
  const Index lanes = Index{1} << params.lanes_log2;
  params.tiles = static_cast<std::uint32_t>(ceil_div(threads, lanes));
  // Few lanes fill a sector of memory only with their team's help.
  const Index thread_terms = lanes >= 4 ? 32 : 16;
  const Index terms = std::min(product.children / product.parents, GiB) * params.terms.volume;
  params.team_log2 = log2_at_least(std::min(terms / thread_terms, fibre_row_threads / lanes));
  params.team_children = ((most_thread_terms << params.team_log2) / params.terms.volume) + 1;
}

// False unless tiles are the faster.
bool plan_tiles(const FibreProduct& product, const FibreCard& card, FibreParams& params) {
  Axes axes = product.axes;
  sort_by_stride(axes, &Axis::c);
  Groups groups = group_axes(axes);
  const Index m = volume_of(groups.m);
  const Index n = volume_of(groups.n);
  const Index terms = std::min(product.children / product.parents, GiB) * volume_of(groups.k);
  const bool has_shared_run = std::ranges::any_of(groups.batch, [](const Axis& axis) {
    return axis.a == 1 && axis.b == 1 && axis.extent >= 8;
  });
  if (product.b == nullptr || !is_blas_type(product.dtype) || std::min(m, n) < 8 || m * n < 512 ||
      has_shared_run) {
    return false;
  }
  const auto padded = [&](Index side) { return round_up(m, side) * round_up(n, side); };
  const bool splits = card.can_split && product.dtype == DType::float32 && terms >= 32 &&
                      padded(fibre_split_side) <= 3 * padded(64);
  const bool is_large =
      !card.is_portable && product.dtype <= DType::float64 && 4 * padded(128) <= 5 * padded(64);
  params.kernel = is_large ? FibreKernel::large_tiles : FibreKernel::small_tiles;
  if (splits) params.kernel = FibreKernel::split_tiles;

  // Adjacent threads write adjacent rows, but in the split product adjacent columns.
  params.swapped = (std::abs(groups.n[0].c) < std::abs(groups.m[0].c)) != splits;
  if (params.swapped) groups = group_axes(with_operands_swapped(axes));
  SpaceWriter spaces(params.digits);
  params.rows = spaces.add(groups.m);
  params.columns = spaces.add(groups.n);
  params.batch = spaces.add(groups.batch);
  params.terms = spaces.add(groups.k);
  params.results = {params.rows.volume * params.columns.volume * params.batch.volume, 0,
                    params.terms.first};
  const Axis& column = groups.n[0];
  params.stores_pairs =
      column.c == 1 && column.extent % 2 == 0 && is_aligned(product, &Axis::c, column, 2);

  const TileShape shape = fibre_tile(product.dtype, is_large);
  const auto tiles = [&](Space side, int length) {
    return static_cast<std::uint32_t>(ceil_div(side.volume, splits ? fibre_split_side : length));
  };
  params.row_tiles = tiles(params.rows, shape.rows());
  params.column_tiles = tiles(params.columns, shape.columns());
  params.tiles = params.row_tiles * params.column_tiles * params.batch.volume;
  return true;
}

Index segment_bytes(const FibreProduct& product) {
  return (elements_of(product.axes, &Axis::c) * size_of(product.dtype)) + Index{sizeof(Index)};
}

// The owners lie behind the sums, and are aligned.
constexpr Index segment_slack = 8;

void plan_segments(const FibreProduct& product, Index most_tasks, FibreParams& params) {
  const Index most = std::min(most_tasks / params.tiles,
                              (product.workspace_bytes - segment_slack) / segment_bytes(product));
  if (product.starts == nullptr || most <= 0) return;
  params.segment_log2 =
      log2_at_least(std::max(ceil_div(product.children, most + 1), least_segment));
  params.segments = std::max<Index>(product.children - 1, 0) >> params.segment_log2;
  params.partials = product.workspace;
  const Index sums = params.segments * params.results.volume * size_of(product.dtype);
  params.owners = static_cast<Index*>(product.workspace) + ceil_div(sums, sizeof(Index));
}

FibreParams plan_fibres(const FibreProduct& product, const FibreCard& card) {
  FibreParams params{};
  params.has_wide_indices = product.index_type == DType::int64;
  params.accumulate = product.accumulate;
  params.is_portable = card.is_portable;
  params.starts = product.starts;
  params.origin = product.origin;
  params.parents = product.parents;
  params.a = product.a;
  params.b = product.b;
  params.c = product.c;
  params.a_stride = product.a_stride;
  params.in_b = flattened(product.in_b);
  params.in_c = flattened(product.in_c);
  const bool by_tiles = plan_tiles(product, card, params);
  if (!by_tiles) plan_rows(product, params);
  plan_segments(product, by_tiles ? most_tile_segment_tasks : most_row_segment_tasks, params);
  const Index together = by_tiles ? 1 : fibre_row_threads >> (params.lanes_log2 + params.team_log2);
  params.tasks = (params.segments + ceil_div(product.parents, together)) * params.tiles;
  return params;
}

void add_fibre_launches(const FibreProduct& product, const FibreCard& card,
                        std::vector<FibreParams>& launches) {
  const Index results = elements_of(product.axes, &Axis::c);
  const bool has_long_sum = volume_of(product.axes) / results > max_positions;
  if (count_of(product.axes) <= max_digits && results <= max_positions && !has_long_sum)
    return launches.push_back(plan_fibres(product, card));
  const auto axis = std::ranges::max_element(product.axes, {}, [&](const Axis& one) {
    return std::pair((one.c == 0) == has_long_sum, std::abs(one.c) + std::abs(one.a));
  });
  for (const Index first : {Index{0}, axis->extent / 2}) {
    FibreProduct half = slice(product, axis - product.axes.begin(), first,
                              first == 0 ? axis->extent / 2 : axis->extent - first);
    half.accumulate |= first > 0 && axis->c == 0;
    add_fibre_launches(half, card, launches);
  }
}

}  // namespace

std::vector<FibreParams> route_fibres(FibreProduct product, const FibreCard& card) {
  std::vector<FibreParams> launches;
  if (normalize(product)) add_fibre_launches(product, card, launches);
  return launches;
}

Index wanted_workspace(const FibreProduct& product) {
  const Index bytes = segment_bytes(product);
  const Index segments = std::min(
      {product.children / least_segment, most_row_segment_tasks, most_segment_bytes / bytes});
  return segments == 0 ? 0 : (segments * bytes) + segment_slack;
}

}  // namespace einfold::gpu
