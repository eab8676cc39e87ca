#include "device/gpu/box_model.h"

#include <algorithm>
#include <cmath>

#include "device/gpu/box_layout.h"
#include "device/gpu/candidates.h"

namespace einfold::gpu {
namespace {

constexpr double cycle_rate = 1.75e9;
constexpr double start_seconds = 6.8e-6;
constexpr double packing_seconds = 3.7e-6;  // to start, as is the next
constexpr double gathering_seconds = 3.2e-6;

// The warps that multiply.
constexpr double part_cycles = 177;
constexpr double flush_cycles = 346;            // for each part
constexpr double flush_fragment_cycles = 0.25;  // for each byte of an element
constexpr double term_cycles = 7.9;             // for each term, as are the next two
constexpr double fragment_cycles = 0.953;
constexpr double widening_cycles = 0.078;  // from single precision, for 8 rows or columns

// The warps that load and store.
constexpr double step_cycles = 586;
constexpr double loading_round_cycles = 118;
constexpr double storing_round_cycles = 164;
constexpr double slice_cycles = 382;     // in a round, for each further slice
constexpr double bulk_cycles = 0.033;    // for each byte
constexpr double load_cycles = 1000;     // until a load arrives
constexpr double cached_cycles = 1230;   // for which a narrow load holds its place in the cache
constexpr double stretch_in_cache = 48;  // the bytes that it wastes there for each stretch

// Moves take time from the multiplications, which use shared memory too: these parts of their own,
// and some cycles for each warp's round of loads.
constexpr double loading_interference = 0.076;
constexpr double storing_interference = 0.66;
constexpr double round_interference = 7;

// A cost of moving one byte, one contiguous stretch, and more for one that splits a sector.
struct MoveCost {
  double byte, stretch, split;
};
constexpr MoveCost loading_cycles{0.0297, 0.48, 0.32};
constexpr MoveCost storing_cycles{0.0271, 0.07, 0.92};

// In bytes of a copy. The memory reads a sector before it writes a part of it.
constexpr MoveCost reading_traffic{0.97, 7.9, 4.9};
constexpr MoveCost writing_traffic{1.06, 10.6, 83};
constexpr double image_traffic = 1.23;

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

// Of activities that overlap: a little more than the longest, by the p-norm for p = 4 or 8.
template <int Power>
double together(double first, double second, double third = 0) {
  if constexpr (Power == 1) {
    return first + second + third;
  } else {
    return std::sqrt(together<Power / 2>(first * first, second * second, third * third));
  }
}

int cache_bytes(const BoxedParams& params) {
  return shared_and_cache_bytes -
         *std::ranges::lower_bound(shared_memory_sizes, params.shared_bytes + static_shared_bytes);
}

// Loading one step, or storing one box.
struct Moves {
  double cycles, interference;
  double traffic;  // of the whole product
  double packing_traffic = 0;
};

Moves loads_of(const BoxedParams& params, const std::array<double, 3>& bytes, int size) {
  Moves loads{};
  double rounds = 0;
  double transfer = 0;
  double bulk = 0;
  double in_cache = 0;
  for (int tensor = 0; tensor < 2; ++tensor) {
    const BoxSide& side = params.sides[tensor];
    const Stretch stretch = stretch_of(params, tensor, size);
    const double reading = bytes[tensor] * stretch.cost_per_byte(reading_traffic);
    const double images = static_cast<double>(side.images) * side.bytes;
    loads.traffic += side.packed ? images : reading;
    if (side.packed) loads.packing_traffic += reading + (image_traffic * images);
    const double box_bytes = side.run_length * side.runs * size;
    if (box_bytes >= bytes[tensor]) continue;  // it stays in the stages
    if (side.packed) {
      bulk += side.bytes * bulk_cycles;
      continue;
    }
    rounds += side.rounds;
    transfer += box_bytes * stretch.cost_per_byte(loading_cycles);
    if (side.loads_through_cache(size))
      in_cache += box_bytes * stretch.cost_per_byte({1, stretch_in_cache, 0});
  }
  loads.cycles = together<4>(step_cycles + (rounds * loading_round_cycles), transfer + bulk,
                             in_cache * cached_cycles / cache_bytes(params));
  loads.interference = (loading_interference * transfer) +
                       (round_interference * rounds * params.loading_threads / 32);
  return loads;
}

Moves stores_of(const BoxedParams& params, double bytes, int size) {
  const BoxSide& side = params.sides[2];
  const Stretch stretch = stretch_of(params, 2, size);
  const double transfer =
      side.run_length * side.runs * size * stretch.cost_per_byte(storing_cycles);
  const double rounds = side.rounds * (storing_round_cycles + (slice_cycles * (params.slices - 1)));
  return {together<4>(rounds, transfer), storing_interference * transfer,
          bytes * stretch.cost_per_byte(writing_traffic)};
}

double parts_per_warp(const BoxParts& parts) {
  return static_cast<double>(ceil_div(parts.parts, multiplying_warps));
}

}  // namespace

double multiplication_cycles(const BoxParts& parts, int size, bool is_complex) {
  const auto [rows, columns] = part_shapes[parts.shape];
  const int numbers = is_complex ? 2 : 1;
  const int widened = size == 4 * numbers ? numbers * ((2 * rows) + columns) : 0;
  const double per_term =
      (fragment_cycles * (numbers * numbers * rows * columns)) + (widening_cycles * widened);
  // A multiprocessor has four tensor cores, and each warp keeps to one.
  return (parts_per_warp(parts) * (part_cycles + (term_cycles * parts.depth))) +
         (static_cast<double>(round_up(parts.parts, 4) * parts.depth) * per_term);
}

double boxed_seconds(const BoxedParams& params, const std::array<double, 3>& bytes, int size,
                     bool is_complex) {
  const Moves loads = loads_of(params, bytes, size);
  const Moves stores = stores_of(params, bytes[2], size);
  const auto [rows, columns] = part_shapes[params.shape];
  const double flush = (parts_per_warp(params) * flush_cycles) +
                       (flush_fragment_cycles * params.parts * rows * columns * size);
  const double multiply = multiplication_cycles(params, size, is_complex);
  const double steps = params.shares.length;
  const double storing = stores.cycles + (params.result_buffers == 1 ? flush : 0);
  double box = (steps * loads.interference) + stores.interference +
               together<8>((steps * multiply) + flush, std::max(steps * loads.cycles, storing),
                           steps * (load_cycles + loads.cycles + multiply) / params.stages);
  if (params.result_buffers == 0) box += stores.cycles + load_cycles + loads.cycles;
  const Index boxes = ceil_div(Index{params.boxes} * params.shares.count, multiprocessors);
  const double cycles = loads.cycles + (static_cast<double>(boxes) * box) + stores.cycles;

  double seconds = start_seconds +
                   together<8>((loads.traffic + stores.traffic) / copy_rate, cycles / cycle_rate);
  if (loads.packing_traffic > 0) seconds += packing_seconds + (loads.packing_traffic / copy_rate);
  if (params.shares.count > 1)
    seconds += gathering_seconds + (2 * bytes[2] * params.shares.count / copy_rate);
  return seconds;
}

}  // namespace einfold::gpu
