#include "device/gpu/box_model.h"

#include <cmath>

#include "device/gpu/box_layout.h"
#include "device/gpu/candidates.h"

namespace einfold::gpu {
namespace {

constexpr double cycle_rate = 1.7e9;
constexpr double start_cycles = 12700;
constexpr double barrier_cycles = 250;

// The warps that multiply.
constexpr double part_cycles = 75;
constexpr double flush_cycles = 76;            // for each part
constexpr double flush_fragment_cycles = 2.3;  // for each byte of an element
constexpr double term_cycles = 6.1;            // for each term, as are the next two
constexpr double fragment_cycles = 0.93;
constexpr double widening_cycles = 0.078;  // from single precision, for 8 rows or columns

// The threads that move.
constexpr double round_cycles = 84;
constexpr double slice_cycles = 55;  // in a round, for each further slice
constexpr double load_cycles = 920;  // until a load arrives
constexpr double two_stage_cycles = 825;

// Moves take this part of their time from the multiplications, which use shared memory too.
constexpr double interference = 0.49;

// A cost of moving one byte, one contiguous stretch, and more for one that splits a sector.
struct MoveCost {
  double byte, stretch, split;
};
constexpr MoveCost loading_cycles{0.0143, 0.37, 0.19};
constexpr MoveCost storing_cycles{0.0127, 0.48, 0};

// In bytes of a copy. The memory reads a sector before it writes a part of it.
constexpr MoveCost reading_traffic{0.95, 4.9, 4.9};
constexpr MoveCost writing_traffic{0.95, 4.9, 81};

// What is contiguous of a tensor's box.
struct Stretch {
  Index bytes;
  bool splits_sectors;

  double cost_per_byte(const MoveCost& cost) const {
    return cost.byte +
           ((cost.stretch + (splits_sectors ? cost.split : 0)) / static_cast<double>(bytes));
  }
};

Stretch stretch_of(const BoxedParams& params, int tensor, int size) {
  Stretch stretch{size, false};
  bool contiguous = true;
  for (const int number : axes_of(params, tensor)) {
    const BoxAxis& axis = params.axes[number];
    contiguous = contiguous && axis.strides[tensor] == stretch.bytes;
    if (contiguous) stretch.bytes *= axis.tile;
    if (!contiguous && axis.strides[tensor] % sector_bytes != 0) stretch.splits_sectors = true;
  }
  stretch.splits_sectors |= stretch.bytes % sector_bytes != 0;
  return stretch;
}

// Of activities that overlap: a little more than the longest.
double together(double first, double second, double third = 0) {
  const auto fourth_power = [](double x) { return x * x * x * x; };
  return std::sqrt(std::sqrt(fourth_power(first) + fourth_power(second) + fourth_power(third)));
}

double parts_per_warp(const BoxedParams& params) {
  return static_cast<double>(ceil_div(params.parts, multiplying_warps));
}

}  // namespace

double multiplication_cycles(const BoxedParams& params, int size, bool is_complex) {
  const auto [rows, columns] = part_shapes[params.shape];
  const int numbers = is_complex ? 2 : 1;
  const int widened = size == 4 * numbers ? numbers * ((2 * rows) + columns) : 0;
  const double per_term =
      (fragment_cycles * numbers * numbers * rows * columns) + (widening_cycles * widened);
  // A multiprocessor has four tensor cores, and each warp keeps to one.
  return (parts_per_warp(params) * (part_cycles + (term_cycles * params.depth))) +
         (static_cast<double>(round_up(params.parts, 4)) * per_term * params.depth);
}

double boxed_seconds(const BoxedParams& params, const std::array<double, 3>& bytes, int size,
                     bool is_complex) {
  double load = 0;   // cycles in a step
  double store = 0;  // for a box
  double traffic = 0;
  for (int tensor = 0; tensor < 3; ++tensor) {
    const BoxSide& side = params.sides[tensor];
    const Stretch stretch = stretch_of(params, tensor, size);
    const double box_bytes = side.run_length * side.runs * size;
    traffic +=
        bytes[tensor] * stretch.cost_per_byte(tensor == 2 ? writing_traffic : reading_traffic);
    if (tensor == 2) {
      store = (side.rounds * (round_cycles + (slice_cycles * (params.slices - 1)))) +
              (box_bytes * stretch.cost_per_byte(storing_cycles));
    } else if (box_bytes < bytes[tensor]) {  // or else it stays in the stages
      load += (side.rounds * round_cycles) + (box_bytes * stretch.cost_per_byte(loading_cycles));
    }
  }
  const auto [rows, columns] = part_shapes[params.shape];
  const double flush = (parts_per_warp(params) * flush_cycles) +
                       (flush_fragment_cycles * params.parts * rows * columns * size);
  const double steps = params.shares.length;
  const double moves = (steps * load) + store;
  const double box = (steps * barrier_cycles) + (interference * moves) +
                     together((steps * multiplication_cycles(params, size, is_complex)) + flush,
                              moves + (params.stages == 2 ? steps * two_stage_cycles : 0),
                              steps * load_cycles / (params.stages - 1));
  const Index boxes = ceil_div(Index{params.boxes} * params.shares.count, multiprocessors);
  const double cycles = start_cycles + load + (static_cast<double>(boxes) * box) + store;
  return together(traffic / copy_rate, cycles / cycle_rate);
}

}  // namespace einfold::gpu
