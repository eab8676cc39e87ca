#include "device/gpu/box_layout.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <tuple>

#include "device/gpu/box_model.h"

namespace einfold::gpu {
namespace {

using enum BoxAxis::Role;
using BoxVolumes = std::array<int, 4>;  // by role

constexpr std::array lacked_roles{column, row, term};  // by a, b and c

// In vectors. Short runs need long tables, and long ones leave threads over.
constexpr int least_run = 8;
constexpr int wanted_run = 32;

// Of those that load, and of those that store.
constexpr int least_warps = 2;

// A warp takes about one cycle for each element or vector that it moves. The rest is a margin.
constexpr double warp_cycles_per_move = 2.5;

// Counts the boxes and the steps, and gives each axis with a short last tile its field of a guard.
bool count_tiles(BoxedParams& params, BoxVolumes& volumes) {
  Index boxes = 1;
  Index steps = 1;
  Index unit = 1;
  params.guard_mask = ~(absent_guard - 1);
  for (BoxAxis& axis : std::span(params.axes, params.axis_count)) {
    if (Index{axis.tile} * volumes[axis.role] > max_box_lines) return false;
    volumes[axis.role] *= axis.tile;
    const int rest = axis.extent % axis.tile;
    axis.tiles = (axis.extent / axis.tile) + (rest == 0 ? 0 : 1);
    (axis.role == term ? steps : boxes) *= axis.tiles;
    axis.guard_unit = axis.guard_bias = 0;
    if (rest == 0) continue;
    // index + top - rest reaches the bit `top` just when index >= rest.
    const Index top = std::bit_ceil<unsigned>(axis.tile);
    axis.guard_unit = unit;
    axis.guard_bias = (top - rest) * unit;
    params.guard_mask |= top * unit;
    unit *= 2 * top;
    if (unit > Index{absent_guard}) return false;
  }
  params.boxes = static_cast<int>(boxes);
  params.steps = static_cast<int>(steps);
  return true;
}

// Warps that would have no results of their own take slices of the terms.
template <int Shape>
std::optional<BoxParts> divide_into_parts(const BoxVolumes& volumes, int most) {
  constexpr int rows = fragment_rows * part_shapes[Shape].rows;
  constexpr int columns = fragment_columns * part_shapes[Shape].columns;
  const auto cover = [](int count, int each) { return (count + each - 1) / each; };
  const int row_parts = cover(volumes[row], rows);
  const int column_parts = cover(volumes[column], columns);
  const int whole = row_parts * column_parts * volumes[batch];
  if (whole > most) return std::nullopt;
  int slices = 1;
  int depth = cover(volumes[term], fragment_terms);
  if (2 * whole <= multiplying_warps) {
    slices = std::clamp(volumes[term] / (2 * fragment_terms), 1, multiplying_warps / whole);
    depth = cover(depth, slices);
  }
  return BoxParts{
      Shape,         rows, columns, row_parts, column_parts, slices, fragment_terms * depth,
      whole * slices};
}

// With the shape known at compile time, its divisions are cheap. A search does this most often.
template <size_t... Shapes>
bool choose_parts(BoxedParams& params, const BoxVolumes& volumes, int size, bool is_complex,
                  std::index_sequence<Shapes...> /*shapes*/) {
  double least = HUGE_VAL;
  const auto consider = [&](int shape, const std::optional<BoxParts>& parts) {
    if (!parts || shape >= part_shape_count(is_complex)) return;
    const double cycles = multiplication_cycles(*parts, size, is_complex);
    if (cycles >= least) return;
    least = cycles;
    static_cast<BoxParts&>(params) = *parts;
  };
  const int most = params.steps > 1 ? multiplying_warps : max_box_parts;
  (consider(Shapes, divide_into_parts<Shapes>(volumes, most)), ...);
  params.pads_terms = params.depth * params.slices != volumes[term];
  return least < HUGE_VAL;
}

int vector_width(const BoxedParams& params, int tensor, int size) {
  const BoxSide& side = params.sides[tensor];
  const bool whole_vectors = params.axes[side.order[0]].tile * size % vector_bytes == 0;
  return side.aligned && whole_vectors ? vector_bytes / size : 1;
}

// A run is the tensor's inner axes in the box, the last of them perhaps in part.
void divide_into_runs(BoxedParams& params, int tensor, int threads) {
  BoxSide& side = params.sides[tensor];
  const int width = side.width;
  int volume = 1;
  side.run_length = 1;
  for (const int number : axes_of(params, tensor)) {
    const int tile = params.axes[number].tile;
    if (tile > 1 && side.run_length == volume) {
      const int room = std::max(wanted_run * width / volume, 1);
      const int piece = std::min<int>(tile & -tile, std::bit_floor<unsigned>(room));
      const bool too_short = volume * piece < least_run * width && volume * tile <= threads * width;
      side.run_length *= tile <= room || too_short ? tile : piece;
    }
    volume *= tile;
  }
  side.threads = threads;
  side.runs = volume / side.run_length;
  side.groups = threads * width / side.run_length;
  side.rounds = ((side.runs - 1) / (runs_at_once * side.groups)) + 1;
  side.entries = side.runs + (runs_at_once * side.groups);
}

// A burst of moves blocks the multiplying warps' reads of shared memory. So loading and storing get
// only the warps that they need to keep up, or else share all by their work.
void assign_movers(BoxedParams& params, const BoxVolumes& volumes, int size, bool is_complex) {
  const auto& [a, b, c] = params.sides;
  const auto moves = [&](const BoxSide& side, int elements) {
    return side.packed ? 0 : static_cast<double>(elements * volumes[batch]) / side.width;
  };
  const double loads =
      moves(a, volumes[row] * volumes[term]) + moves(b, volumes[column] * volumes[term]);
  const double stores = params.slices * moves(c, volumes[row] * volumes[column]) / params.steps;
  constexpr int all = moving_threads / 32;
  const double warps_per_move =
      std::min(warp_cycles_per_move / multiplication_cycles(params, size, is_complex),
               all / (loads + stores));
  const int loading = std::clamp(static_cast<int>(std::lround(loads * warps_per_move)), least_warps,
                                 all - least_warps);
  const int storing =
      params.result_buffers == 0
          ? all - loading
          : std::clamp(static_cast<int>(stores * warps_per_move) + 1, least_warps, all - loading);
  params.loading_threads = 32 * loading;
  divide_into_runs(params, 0, a.packed ? packing_threads : params.loading_threads);
  divide_into_runs(params, 1, b.packed ? packing_threads : params.loading_threads);
  divide_into_runs(params, 2, 32 * storing);
}

// Rounds up to an odd multiple of a power of two.
int odd_multiple(int bytes, int unit) { return ((bytes + unit - 1) & -unit) | unit; }

// An operand is a matrix for each batch, with the terms or the lines innermost as in the tensor.
void place_operand(BoxedParams& params, int tensor, const BoxVolumes& volumes, int size) {
  BoxSide& side = params.sides[tensor];
  const BoxAxis& first = params.axes[side.order[0]];
  const bool by_terms = params.axes[side.order[first.role == batch ? 1 : 0]].role == term;

  // Both operands number the terms in a's order, which may part b's neighbours.
  const auto terms_before = [&](const BoxAxis& axis) {
    return axis.places[0] / params.sides[0].term_place;
  };
  const bool parted =
      first.role == batch || (tensor == 1 && first.role == term && terms_before(first) != 1);
  side.width = parted ? 1 : vector_width(params, tensor, size);

  // A pitch that is an odd multiple of the skew spreads a fragment over all banks.
  const int lines = volumes[tensor == 0 ? row : column];
  const int terms = params.depth * params.slices;
  const int skew = by_terms ? fragment_terms * size : 32;
  const int pitch = odd_multiple((by_terms ? terms : lines) * size, skew);
  side.line_place = by_terms ? pitch : size;
  side.term_place = by_terms ? size : pitch;
  const int batch_place = (pitch * (by_terms ? lines : terms)) + (side.width == 1 ? size : 0);

  std::array next{side.line_place, side.line_place, side.term_place, batch_place};
  for (const int number : axes_of(params, tensor)) {
    BoxAxis& axis = params.axes[number];
    const bool follows_a = tensor == 1 && axis.role == term;
    axis.places[tensor] = follows_a ? terms_before(axis) * side.term_place : next[axis.role];
    next[axis.role] *= axis.tile;
  }
  side.bytes = round_up(next[batch], vector_bytes);
}

// The axis along which the rows of a, or the columns of b, are numbered first.
int leading_axis(const BoxedParams& params, int tensor) {
  for (const int number : axes_of(params, tensor)) {
    const BoxAxis& axis = params.axes[number];
    if (axis.tile > 1 && axis.role == (tensor == 0 ? row : column)) return number;
  }
  return -1;
}

// The results lie in c's order. Gaps before the leading axes spread a fragment over the banks.
void place_results(BoxedParams& params, int size) {
  BoxSide& side = params.sides[2];
  side.width = vector_width(params, 2, size);
  const int rows = leading_axis(params, 0);
  const int columns = leading_axis(params, 1);
  int skew = side.width * size;
  int place = size;
  for (const int number : axes_of(params, 2)) {
    BoxAxis& axis = params.axes[number];
    const bool leads = number == rows || number == columns;
    if (leads && place >= 4 * skew) place = odd_multiple(place, skew);
    if (leads) skew = number == rows ? 32 : 4 * size;
    axis.places[2] = place;
    place *= axis.tile;
  }
  side.bytes = round_up(place, vector_bytes);
}

// Shared memory has the tables, the stages of a and b, and the buffers of c with its slices.
bool allot_shared_memory(BoxedParams& params, const BoxVolumes& volumes, int size) {
  int entries = 0;
  auto& [a, b, c] = params.sides;
  for (BoxSide& side : params.sides) {
    side.first_entry = entries;
    if (!side.packed) entries += side.entries;
    if (side.packed && side.bytes + (side.entries * spot_bytes) > max_box_shared_bytes / 2)
      return false;
  }
  a.start = entries * spot_bytes;
  b.start = a.start + a.bytes;
  params.stage_bytes = a.bytes + b.bytes;

  // Warps read whole fragments, past the last line, for results that they then drop.
  const int overrun =
      std::max(((params.row_parts * params.part_rows) - volumes[row]) * a.line_place,
               ((params.column_parts * params.part_columns) - volumes[column]) * b.line_place);
  const int results = params.slices * c.bytes;
  const int after_stages = std::max(params.result_buffers * results, overrun);
  const auto stages_in = [&](int bytes) {
    return (bytes - static_shared_bytes - a.start - after_stages) / params.stage_bytes;
  };
  // Loads in flight need room in the cache, which gives way only to a third stage.
  const bool cached = a.loads_through_cache(size) || b.loads_through_cache(size);
  const int stages = cached ? std::max(stages_in(shared_memory_sizes[1]),
                                       std::min(stages_in(shared_memory_sizes[2]), 3))
                            : stages_in(shared_memory_sizes[3]);
  params.stages = std::clamp(stages, 2, max_box_stages);
  const int stages_end = a.start + (params.stages * params.stage_bytes);
  c.start = params.result_buffers == 0 ? a.start : stages_end;
  params.shared_bytes = std::max(stages_end + after_stages, c.start + results);
  return params.shared_bytes <= max_box_shared_bytes;
}

}  // namespace

BoxedParams unit_boxes(const Axes& axes, int size) {
  BoxedParams params{};
  for (const Axis& axis : axes) {
    BoxAxis::Role role = axis.a == 0 ? column : batch;
    if (axis.b == 0) role = row;
    if (axis.c == 0) role = term;
    params.axes[params.axis_count++] = {
        role, {axis.a * size, axis.b * size, axis.c * size}, static_cast<int>(axis.extent)};
  }
  for (int tensor = 0; tensor < 3; ++tensor) {
    BoxSide& side = params.sides[tensor];
    const auto lacks = [&](int i) { return params.axes[i].role == lacked_roles[tensor]; };
    const auto stride = [&](int i) { return params.axes[i].strides[tensor]; };
    const std::span order(side.order, params.axis_count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {},
                      [&](int i) { return std::tuple(lacks(i), std::abs(stride(i)), i); });
    side.axis_count = order.size() - std::ranges::count_if(order, lacks);
    side.aligned =
        stride(order[0]) == size &&
        Index{params.axes[order[0]].extent} * size % vector_bytes == 0 &&
        std::ranges::all_of(order.subspan(1), [&](int i) { return stride(i) % vector_bytes == 0; });
  }
  return params;
}

bool lay_out_box(BoxedParams& params, int size, bool is_complex) {
  BoxVolumes volumes{1, 1, 1, 1};
  if (!count_tiles(params, volumes) ||
      !choose_parts(params, volumes, size, is_complex,
                    std::make_index_sequence<std::size(part_shapes)>{}))
    return false;
  // Results that overwrite the stages must all be complete, and would spoil the padding's zeros.
  if (params.result_buffers == 0 && (params.pads_terms || params.steps == 1)) return false;
  place_operand(params, 0, volumes, size);
  place_operand(params, 1, volumes, size);
  place_results(params, size);
  assign_movers(params, volumes, size, is_complex);
  return allot_shared_memory(params, volumes, size);
}

}  // namespace einfold::gpu
