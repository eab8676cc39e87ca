// The range of entries in which Cholesky and LU neither overflow nor lose digits to underflow.
//
// Elimination squares nothing, so the range is wide. A matrix is scaled only as far as its edge,
// which spares the small entries beside a huge one.
#pragma once

#include <cstdint>

namespace einfold {

// The even exponent of 2 that brings an entry of this exponent into the range. The top leaves room
// for growth, and the bottom for small pivots.
#if defined(__CUDACC__) || defined(__HIP__)
__host__ __device__
#endif
    constexpr int
    safe_shift(int exponent, bool is_single) {
  const int bottom = is_single ? -90 : -750;
  const int top = is_single ? 112 : 1008;
  if (exponent < bottom) return (bottom - exponent + 1) / 2 * 2;
  return exponent > top ? (top - exponent - 1) / 2 * 2 : 0;
}

// Dense::admit's `flaws` has three int32s for each member: the flaw, and then the largest entries
// of a and of b. Each is 0, or the upper half of a float64 with the bits of exponent_only set, so
// that few threads have a new one to report. The call for a clears all three.
inline constexpr int admission_marks = 3;
inline constexpr std::int32_t exponent_only = 0xFFFFF;

}  // namespace einfold
