// Instructions that only recent NVIDIA GPUs have, each with its plain equivalent.
#pragma once

namespace einfold::gpu {

// Starts a copy of one element to shared memory, or of zeros unless `wanted`. The source must be
// valid either way. Unless `Early`, the copy is done on return.
template <bool Early = true, class T>
__device__ __forceinline__ void start_copy(T* target, const T* source, bool wanted) {
#if __CUDA_ARCH__ >= 800
  if constexpr (Early && sizeof(T) >= 4) {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(
                     static_cast<unsigned>(__cvta_generic_to_shared(target))),
                 "l"(source), "n"(sizeof(T)), "r"(wanted ? static_cast<unsigned>(sizeof(T)) : 0U));
    return;
  }
#endif
  *target = wanted ? *source : T{};
}

__device__ __forceinline__ void end_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;");
#endif
}

// Waits until at most `pending` (up to 3) of this thread's groups are under way.
__device__ __forceinline__ void await_copy_groups([[maybe_unused]] unsigned pending) {
#if __CUDA_ARCH__ >= 800
  if (pending == 0) asm volatile("cp.async.wait_group 0;" ::: "memory");
  if (pending == 1) asm volatile("cp.async.wait_group 1;" ::: "memory");
  if (pending == 2) asm volatile("cp.async.wait_group 2;" ::: "memory");
  if (pending == 3) asm volatile("cp.async.wait_group 3;" ::: "memory");
#endif
}

#ifdef __CUDACC__
// A warp's 16 x 8 x 8 product on the tensor cores. With g = lane / 4 and t = lane % 4, a thread has
// a[2 * q + h] = A(g + 8 h, t + 4 q) and b[q] = B(t + 4 q, g), and sums C(g + 8 h, 2 t + j).
__device__ __forceinline__ void warp_multiply_add(const double (&a)[4], const double (&b)[2],
                                                  double& c00, double& c01, double& c10,
                                                  double& c11) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+d"(c00), "+d"(c01), "+d"(c10), "+d"(c11)
      : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    double& even = i % 2 == 0 ? c00 : c10;
    double& odd = i % 2 == 0 ? c01 : c11;
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(even), "+d"(odd)
        : "d"(a[i]), "d"(b[i / 2]));
#else
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int t = 0; t < 4; ++t) {
      const double left = __shfl_sync(~0U, a[i], lane / 4 * 4 + t);
      even = fma(left, __shfl_sync(~0U, b[i / 2], lane % 4 * 8 + t), even);
      odd = fma(left, __shfl_sync(~0U, b[i / 2], lane % 4 * 8 + 4 + t), odd);
    }
#endif
  }
#endif
}
#endif

}  // namespace einfold::gpu
