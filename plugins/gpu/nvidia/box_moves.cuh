// How the threads of a block find the elements of a box, and move them to and from shared memory.
#pragma once

#include "device/gpu/box_params.h"
#include "gpu/elements.cuh"

namespace einfold::gpu {

// Where an element is in its tensor and in shared memory. The spots of a box, of a run in the box
// and of an element in the run add up to that element's.
struct alignas(spot_bytes) Spot {
  std::int64_t offset;
  int place;
  unsigned guard;
};

// The place of what lies outside a box. A sum with one or two of these is negative.
constexpr int nowhere = INT32_MIN / 2;

// A set of roles has a bit for each.
constexpr unsigned any_role = ~0U;

// The spot in `tensor` of a position in a box. Positions are numbered over the axes of `side` that
// have one of these roles.
__device__ inline Spot find_in_box(const BoxedParams& params, const BoxSide& side, unsigned roles,
                                   unsigned number, int tensor) {
  Spot spot{};
#pragma unroll 1
  for (int i = 0; i < side.axis_count; ++i) {
    const BoxAxis& axis = params.axes[side.order[i]];
    if (axis.tile == 1 || (roles >> axis.role & 1) == 0) continue;
    const int index = number % axis.tile;
    number /= axis.tile;
    spot.offset += index * axis.strides[tensor];
    spot.place += index * axis.places[tensor];
    spot.guard += index * axis.guard_unit;
  }
  return number == 0 ? spot : Spot{0, nowhere, absent_guard};
}

// Where one step of one box starts in `tensor`.
__device__ inline Spot find_origin(const BoxedParams& params, unsigned box, unsigned step,
                                   int tensor) {
  Spot spot{};
#pragma unroll 1
  for (int i = 0; i < params.axis_count; ++i) {
    const BoxAxis& axis = params.axes[params.box_order[i]];
    if (axis.tiles == 1) continue;
    const bool is_term = axis.role == BoxAxis::term;
    const unsigned number = is_term ? step : box;
    const int index = number % axis.tiles;
    step = is_term ? number / axis.tiles : step;
    box = is_term ? box : number / axis.tiles;
    spot.offset += index * axis.tile * axis.strides[tensor];
    spot.guard += index + 1 == axis.tiles ? axis.guard_bias : 0;
  }
  return spot;
}

// One thread's share of a tensor's box: the same element, or vector, of every run of its group.
template <class Real, int Parts>
class BoxMover {
 public:
  // The moving threads fill in the table of runs together.
  __device__ __forceinline__ BoxMover(const BoxedParams& params, int tensor, Spot* tables)
      : side_(params.sides[tensor]) {
    const int element = threadIdx.x * side_.width;
    const int group = element / side_.run_length;
    const unsigned in_run = group < side_.groups ? element % side_.run_length : ~0U;
    own_ = find_in_box(params, side_, any_role, in_run, tensor);
    first_run_ = tables + side_.first_entry + min(group, side_.groups - 1);
    // The last threads begin, since the first have other tables to fill.
    for (int run = moving_threads - 1 - threadIdx.x; run < side_.entries; run += moving_threads) {
      tables[side_.first_entry + run] =
          find_in_box(params, side_, any_role, run * side_.run_length, tensor);
    }
  }

  // Calls move(pointer, place, guard) for each element or vector in these rounds, with places that
  // are counted from `base`.
  template <class Move>
  __device__ __forceinline__ void for_each(const void* tensor, const Spot& origin, int base,
                                           int first_round, int rounds, const Move& move) const {
    const int stride = runs_at_once * side_.groups;
    const int end = min((first_round + rounds) * stride, side_.runs);
    size_t address = __cvta_generic_to_global(tensor) + origin.offset + own_.offset;
    int place = base + side_.start + own_.place;
    unsigned guard = origin.guard + own_.guard;
    asm("" : "+l"(address), "+r"(place), "+r"(guard));  // or the loop sums these anew each time
    const auto in_units = [&]<class Unit>(Unit) {
#pragma unroll 1
      for (int run = first_round * stride; run < end; run += stride) {
        uint4 entries[runs_at_once];  // a Spot would be read in pieces
        for (int i = 0; i < runs_at_once; ++i)
          entries[i] = *reinterpret_cast<const uint4*>(first_run_ + run + i * side_.groups);
        for (const auto [low, high, run_place, run_guard] : entries) {
          void* pointer = __cvta_global_to_generic(address + (low | size_t{high} << 32));
          move(static_cast<Unit*>(pointer), place + run_place, guard + run_guard);
        }
      }
    };
    if (side_.width > 1 || Parts * sizeof(Real) == vector_bytes) {
      in_units(Vector<Real, vector_bytes / sizeof(Real)>{});
    } else {
      in_units(Vector<Real, Parts>{});
    }
  }

 private:
  const BoxSide& side_;
  Spot own_;
  const Spot* first_run_;
};

// Starts a copy to shared memory if `wanted`, of zeros if `blank`. Then the source is not read.
template <class Unit>
__device__ __forceinline__ void start_guarded_copy(unsigned place, const Unit* source, bool wanted,
                                                   bool blank) {
  // Only whole vectors can bypass the first-level cache.
  asm volatile(
      "{.reg .pred wanted, blank, bypass, cached;"
      "setp.ne.u32 wanted, %2, 0;"
      "setp.ne.u32 blank, %3, 0;"
      "setp.eq.and.u32 bypass|cached, %4, 16, wanted;"
      "@bypass cp.async.cg.shared.global.L2::128B [%0], [%1], 16, blank;"
      "@cached cp.async.ca.shared.global.L2::128B [%0], [%1], %4, blank;}" ::"r"(place),
      "l"(source), "r"(unsigned{wanted}), "r"(unsigned{blank}), "n"(sizeof(Unit)));
}

}  // namespace einfold::gpu
