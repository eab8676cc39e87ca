#include "device/gpu/box_layout.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

#include "device/gpu/box_model.h"

namespace einfold::gpu {
namespace {

using enum BoxAxis::Role;
using BoxVolumes = std::array<int, 4>;  // by role

constexpr std::array lacked_roles{column, row, term};  // by a, b and c

// Loads narrower than a vector pass through the first-level cache, which has what shared memory
// leaves of 256 KiB.
constexpr int shared_bytes_beside_cache = 186 * KiB;

// In vectors. Short runs need long tables, and long ones leave threads over.
constexpr int least_run = 8;
constexpr int wanted_run = 64;

// Counts the boxes and the steps, and gives each axis with a short last tile its field of a guard.
bool count_tiles(BoxedParams& params, BoxVolumes& volumes) {
  Index boxes = 1;
  Index steps = 1;
  Index unit = 1;
  params.guard_mask = ~(absent_guard - 1);
  for (BoxAxis& axis : std::span(params.axes, params.axis_count)) {
    if (axis.tile > max_box_lines / volumes[axis.role]) return false;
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
bool divide_into_parts(BoxedParams& params, int shape, const BoxVolumes& volumes) {
  const auto cover = [](int count, int each) { return (count + each - 1) / each; };
  params.shape = shape;
  params.row_parts = cover(volumes[row], fragment_rows * part_shapes[shape].rows);
  params.column_parts = cover(volumes[column], fragment_columns * part_shapes[shape].columns);
  const int whole = params.row_parts * params.column_parts * volumes[batch];
  if (whole > (params.steps > 1 ? multiplying_warps : max_box_parts)) return false;
  params.slices =
      std::max(std::min(multiplying_warps / whole, volumes[term] / (2 * fragment_terms)), 1);
  params.depth = fragment_terms * cover(volumes[term], fragment_terms * params.slices);
  params.parts = whole * params.slices;
  return true;
}

bool choose_parts(BoxedParams& params, const BoxVolumes& volumes, int size, bool is_complex) {
  std::pair best{HUGE_VAL, -1};
  for (int shape = 0; shape < part_shape_count(is_complex); ++shape) {
    if (divide_into_parts(params, shape, volumes))
      best = std::min(best, {multiplication_cycles(params, size, is_complex), shape});
  }
  return best.second >= 0 && divide_into_parts(params, best.second, volumes);
}

int vector_width(const BoxedParams& params, int tensor, int size) {
  const BoxSide& side = params.sides[tensor];
  const bool whole_vectors = params.axes[side.order[0]].tile * size % vector_bytes == 0;
  return side.aligned && whole_vectors ? vector_bytes / size : 1;
}

// A run is the tensor's inner axes in the box, the last of them perhaps in part.
void divide_into_runs(BoxedParams& params, int tensor, int width) {
  BoxSide& side = params.sides[tensor];
  int volume = 1;
  side.run_length = 1;
  for (const int number : axes_of(params, tensor)) {
    const int tile = params.axes[number].tile;
    if (side.run_length == volume) {
      const int room = std::max(wanted_run * width / volume, 1);
      const int piece = std::min<int>(tile & -tile, std::bit_floor<unsigned>(room));
      const bool too_short = volume * piece < least_run * width && volume * tile <= moving_threads;
      side.run_length *= tile <= room || too_short ? tile : piece;
    }
    volume *= tile;
  }
  side.runs = volume / side.run_length;
  side.set_width(width);
}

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
  divide_into_runs(params, tensor, parted ? 1 : vector_width(params, tensor, size));

  // A pitch that is an odd multiple of the skew spreads a fragment over all banks.
  const int lines = volumes[tensor == 0 ? row : column];
  const int terms = params.depth * params.slices;
  const int skew = by_terms ? fragment_terms * size : 32;
  const int pitch = (((((by_terms ? terms : lines) * size) + skew - 1) / skew) | 1) * skew;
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

  // Warps read whole fragments, past the last line, for results that they then drop.
  const PartShape shape = part_shapes[params.shape];
  const int read = tensor == 0 ? params.row_parts * shape.rows * fragment_rows
                               : params.column_parts * shape.columns * fragment_columns;
  side.bytes = round_up(next[batch] + ((read - lines) * side.line_place), vector_bytes);
}

// The results lie in c's order, with gaps that make outer axes step through the banks.
void place_results(BoxedParams& params, int size) {
  BoxSide& side = params.sides[2];
  divide_into_runs(params, 2, vector_width(params, 2, size));
  const int gap = side.width * size;
  int place = size;
  for (const int number : axes_of(params, 2)) {
    BoxAxis& axis = params.axes[number];
    if (axis.tile > 1 && place >= 16 * size && place % (4 * gap) == 0) place += gap;
    axis.places[2] = place;
    place *= axis.tile;
  }
  side.bytes = round_up(place, vector_bytes);
}

// Shared memory has the three tables, the stages of a and b, and the buffers of c with its slices.
void allot_shared_memory(BoxedParams& params, int size) {
  int entries = 0;
  for (BoxSide& side : params.sides) {
    side.first_entry = entries;
    side.entries = side.runs + (runs_at_once * side.groups);
    entries += side.entries;
  }
  auto& [a, b, c] = params.sides;
  a.start = entries * spot_bytes;
  b.start = a.start + a.bytes;
  params.stage_bytes = a.bytes + b.bytes;

  params.result_buffers = params.steps <= 2 ? 2 : 1;

  const int results = params.result_buffers * params.slices * c.bytes;
  const bool vectors = std::min(a.width, b.width) * size == vector_bytes;
  const int room = (vectors ? max_box_shared_bytes : shared_bytes_beside_cache) - a.start - results;
  params.stages = std::clamp(room / params.stage_bytes, 2, max_box_stages);
  c.start = a.start + (params.stages * params.stage_bytes);
  params.shared_bytes = c.start + results;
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
  if (!count_tiles(params, volumes) || !choose_parts(params, volumes, size, is_complex))
    return false;
  place_operand(params, 0, volumes, size);
  place_operand(params, 1, volumes, size);
  place_results(params, size);
  allot_shared_memory(params, size);
  return params.shared_bytes <= max_box_shared_bytes;
}

}  // namespace einfold::gpu
