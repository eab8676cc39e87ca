// Positions in index spaces -> offsets in tensors.
#pragma once

#include "device/gpu/params.h"

namespace einfold::gpu {

struct Offsets {
  std::int64_t a = 0, b = 0, c = 0;

  __device__ __forceinline__ Offsets operator+(const Offsets& other) const {
    return {a + other.a, b + other.b, c + other.c};
  }
};

// Divides a position of 31 bits by an extent of 2 or more, and returns the remainder.
__device__ __forceinline__ unsigned take_digit(unsigned& position, unsigned extent,
                                               unsigned magic) {
  const unsigned quotient = __umulhi(position, magic) >> (31 - __clz(extent - 1));
  const unsigned index = position - quotient * extent;
  position = quotient;
  return index;
}

// The compiler drops the work for the offsets that a caller ignores.
template <class Table>
__device__ __forceinline__ Offsets locate(const Table& digits, Space space, unsigned position) {
  Offsets offsets;
  if (space.count == 0) return offsets;
  const int last = space.first + space.count - 1;
#pragma unroll 1
  for (int i = space.first; i < last; ++i) {
    const Digit& digit = digits.at[i];
    const unsigned index = take_digit(position, digit.extent, digit.magic);
    offsets = offsets + Offsets{index * digit.a, index * digit.b, index * digit.c};
  }
  const Digit& digit = digits.at[last];
  return offsets + Offsets{position * digit.a, position * digit.b, position * digit.c};
}

__host__ __device__ constexpr unsigned blocks_for(unsigned items, unsigned per_block) {
  return (items + per_block - 1) / per_block;
}

// Stands for the offset of a position past the end of its space.
inline constexpr std::int64_t outside = INT64_MIN;

}  // namespace einfold::gpu
