// What the eigensolver's kernels for NVIDIA's GPUs share: exchanges within warps of 32.
#pragma once

#include "base/eigh_sizes.h"
#include "gpu/eigh.h"
#include "gpu/wide_math.cuh"

namespace einfold::gpu::eigh {

using namespace wide;

// Past this multiprocessor's cache, for what another block wrote.
template <class T>
__device__ T load_fresh(const T* where) {
  if constexpr (is_complex<T>) {
    using Both = std::conditional_t<sizeof(T) == 8, float2, double2>;
    const Both both = __ldcg(reinterpret_cast<const Both*>(where));
    return {both.x, both.y};
  } else {
    return __ldcg(where);
  }
}

__device__ inline double from_lane(double a, int lane) { return __shfl_sync(~0U, a, lane); }
__device__ inline Pair from_lane(Pair a, int lane) {
  return {from_lane(a.re, lane), from_lane(a.im, lane)};
}
__device__ inline float across(float a, int bit) { return __shfl_xor_sync(~0U, a, bit); }
__device__ inline double across(double a, int bit) { return __shfl_xor_sync(~0U, a, bit); }
__device__ inline Pair across(Pair a, int bit) { return {across(a.re, bit), across(a.im, bit)}; }

// Lane l gets the warp's sum of parts[l / (32 / Count)]. Each exchange halves what a lane keeps.
template <class W, int Count>
__device__ __forceinline__ W warp_sums(W (&parts)[Count]) {
#pragma unroll
  for (int level = 0; level < 5; ++level) {
    const int bit = 16 >> level;
    const int kept = Count >> (level + 1);
    const bool upper = (threadIdx.x & bit) != 0;
    if (kept == 0) parts[0] = parts[0] + across(parts[0], bit);
#pragma unroll
    for (int i = 0; i < kept; ++i) {
      const W low = parts[i];
      const W high = parts[i + kept];
      parts[i] = (upper ? high : low) + across(upper ? low : high, bit);
    }
  }
  return parts[0];
}

template <class W>
__device__ __forceinline__ W warp_sum(W part) {
  W parts[1] = {part};
  return warp_sums(parts);
}

}  // namespace einfold::gpu::eigh
