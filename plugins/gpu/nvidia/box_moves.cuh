// How the threads of a block find the elements of a box, and move them to and from shared memory.
#pragma once

#include "device/gpu/box_params.h"
#include "gpu/elements.cuh"
#include "gpu/indexing.cuh"

namespace einfold::gpu {

__device__ __forceinline__ int address_of(const void* shared) {
  return __cvta_generic_to_shared(shared);
}

// Kept addresses are cheaper than pointers, whose base the compiler looks up anew for each use.
template <class T>
__device__ __forceinline__ T& shared_at(unsigned address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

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
    const int index = take_digit(number, axis.tile, axis.tile_magic);
    spot.offset += index * axis.strides[tensor];
    spot.place += index * axis.places[tensor];
    spot.guard += index * axis.guard_unit;
  }
  return number == 0 ? spot : Spot{0, nowhere, absent_guard};
}

// Where one step of one box starts in a, b and c.
struct Origin {
  std::int64_t offsets[3];
  unsigned guard;
};

// The strides of a packed operand are from one image to the next.
__device__ __forceinline__ Origin find_origin(const BoxedParams& params, unsigned box,
                                              unsigned step) {
  Origin origin{};
#pragma unroll 1
  for (int i = 0; i < params.axis_count; ++i) {
    const BoxAxis& axis = params.axes[params.box_order[i]];
    if (axis.tiles == 1) continue;
    const bool is_term = axis.role == BoxAxis::term;
    unsigned number = is_term ? step : box;
    const int index = take_digit(number, axis.tiles, axis.tiles_magic);
    step = is_term ? number : step;
    box = is_term ? box : number;
    for (int tensor = 0; tensor < 3; ++tensor) {
      origin.offsets[tensor] +=
          index * (params.sides[tensor].packed ? 1 : axis.tile) * axis.strides[tensor];
    }
    origin.guard += index + 1 == axis.tiles ? axis.guard_bias : 0;
  }
  return origin;
}

// Fills in one entry of a tensor's table of runs.
__device__ inline void find_run(const BoxedParams& params, int tensor, int run, Spot* table) {
  const BoxSide& side = params.sides[tensor];
  table[run] = find_in_box(params, side, any_role, run * side.run_length, tensor);
}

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

// One thread's share of a tensor's box: the same element, or vector, of every run of its group.
template <class Real, int Parts>
class BoxMover {
 public:
  // Places are counted from the address `base`.
  __device__ __forceinline__ BoxMover(const BoxedParams& params, int tensor, int thread,
                                      const void* memory, int base, const Spot* table)
      : side_(params.sides[tensor]) {
    const int element = thread * side_.width;
    const int group = element / side_.run_length;
    const unsigned in_run = group < side_.groups ? element % side_.run_length : INT32_MAX;
    own_ = find_in_box(params, side_, any_role, in_run, tensor);
    own_.offset += __cvta_generic_to_global(memory);
    own_.place += base;
    first_run_ = address_of(table + min(group, side_.groups - 1));
  }

  // Calls move(pointer, place, guard) for each element or vector of the box at `origin`.
  template <class Move>
  __device__ __forceinline__ void for_each(const Spot& origin, const Move& move) const {
    const auto in_units = [&]<class Unit>(Unit, int shift) {
      size_t address = origin.offset + own_.offset + shift;
      int place = origin.place + own_.place + shift;
      unsigned guard = origin.guard + own_.guard;
      asm("" : "+l"(address), "+r"(place), "+r"(guard));  // or the loop sums these anew each time
      int run = 0;
      const auto move_runs = [&]<int Count>(std::integral_constant<int, Count>) {
        uint4 entries[Count];  // a Spot would be read in pieces
        for (uint4& entry : entries) {
          entry = shared_at<uint4>(first_run_ + run * spot_bytes);
          run += side_.groups;
        }
        for (const auto [low, high, run_place, run_guard] : entries) {
          void* pointer = __cvta_global_to_generic(address + (low | size_t{high} << 32));
          move(static_cast<Unit*>(pointer), place + run_place, guard + run_guard);
        }
      };
      // Two rounds at once take little longer than one.
#pragma unroll 1
      while (run + runs_at_once * side_.groups < side_.runs)
        move_runs(std::integral_constant<int, 2 * runs_at_once>{});
      if (run < side_.runs) move_runs(std::integral_constant<int, runs_at_once>{});
    };
    using Element = Vector<Real, Parts>;
    if (sizeof(Element) == vector_bytes || (side_.width > 1 && !side_.by_elements)) {
      in_units(Vector<Real, vector_bytes / sizeof(Real)>{}, 0);
    } else {
#pragma unroll 1
      for (int i = 0; i < side_.width; ++i) in_units(Element{}, i * sizeof(Element));
    }
  }

  // Starts to copy the box to shared memory, with zeros for what lies past the tensor's ends.
  __device__ __forceinline__ void load(const Spot& origin, unsigned guard_mask) const {
    for_each(origin, [&](const auto* source, int place, unsigned guard) {
      start_guarded_copy(place, source, guard < absent_guard, (guard & guard_mask) != 0);
    });
  }

 private:
  const BoxSide& side_;
  Spot own_;
  int first_run_;
};

}  // namespace einfold::gpu
