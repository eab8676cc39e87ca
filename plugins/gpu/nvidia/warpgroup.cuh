// Hopper's asynchronous instructions: bulk copies, their barriers, and products of a warpgroup.
#pragma once

#include <cstdint>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace einfold::gpu {

// All addresses in shared memory are offsets in its own window.
using SharedAddress = std::uint32_t;

// Orders ordinary accesses to shared memory before the bulk copies that follow.
__device__ __forceinline__ void fence_bulk_copies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void barrier_init(SharedAddress barrier, unsigned arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  fence_bulk_copies();
}

__device__ __forceinline__ void barrier_arrive(SharedAddress barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives once this thread's copies of single elements and vectors have landed.
__device__ __forceinline__ void barrier_arrive_after_copies(SharedAddress barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and makes the phase wait for this many bytes of bulk copies too.
__device__ __forceinline__ void barrier_expect(SharedAddress barrier, unsigned bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void barrier_wait(SharedAddress barrier, unsigned phase) {
  asm volatile(
      "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
      "@!done bra AGAIN; }" ::"r"(barrier),
      "r"(phase % 2)
      : "memory");
}

__device__ __forceinline__ void bulk_copy(SharedAddress target, const void* source, unsigned bytes,
                                          SharedAddress barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(target),
      "l"(source), "r"(bytes), "r"(barrier)
      : "memory");
}

// A matrix of 16-bit numbers in which each line's 8 terms take 16 bytes, the lines follow each
// other, and the next 8 terms are `lines` lines on.
__device__ __forceinline__ std::uint64_t matrix_descriptor(SharedAddress address, unsigned lines) {
  constexpr std::uint64_t eight_lines = 8;  // all in units of 16 bytes
  return (address & 0x3FFFF) >> 4 | std::uint64_t{lines} << 16 | eight_lines << 32;
}

inline constexpr int warpgroup_sums = 96;

// Keeps the compiler from moving uses of registers across the asynchronous products.
__device__ __forceinline__ void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
__device__ __forceinline__ void pin(unsigned& pair) { asm volatile("" : "+r"(pair)::"memory"); }

template <class T, int Count>
__device__ __forceinline__ void pin(T (&registers)[Count]) {
#pragma unroll
  for (T& one : registers) pin(one);
}

template <int Count>
__device__ __forceinline__ void begin_products(float (&sums)[Count]) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int Count>
__device__ __forceinline__ void await_products(float (&sums)[Count]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);
}

#define EINFOLD_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define EINFOLD_SIXTEEN(i) \
  EINFOLD_FOUR(i), EINFOLD_FOUR(i + 4), EINFOLD_FOUR(i + 8), EINFOLD_FOUR(i + 12)

// 64 x 192 x 16 in bfloat16. With g = lane / 4 and t = lane % 4, sums[4 j + 2 h + e] is at the row
// 16 warp + g + 8 h and the column 8 j + 2 t + e.
__device__ __forceinline__ void warpgroup_product(float (&sums)[warpgroup_sums], std::uint64_t a,
                                                  std::uint64_t b, bool accumulate) {
  asm volatile(
      "{ .reg .pred keep; setp.ne.b32 keep, %98, 0; "
      "wgmma.mma_async.sync.aligned.m64n192k16.f32.bf16.bf16 { "
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "
      "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, "
      "%87, %88, %89, %90, %91, %92, %93, %94, %95 "
      "}, %96, %97, keep, 1, 1, 0, 0; }"
      : EINFOLD_SIXTEEN(0), EINFOLD_SIXTEEN(16), EINFOLD_SIXTEEN(32), EINFOLD_SIXTEEN(48),
        EINFOLD_SIXTEEN(64), EINFOLD_SIXTEEN(80)
      : "l"(a), "l"(b), "r"(static_cast<int>(accumulate)));
}

// 64 x 128 x 16, with the rows in registers: a[2 q + h] has the terms 8 q + 2 t and the next, of
// the row 16 warp + g + 8 h.
__device__ __forceinline__ void warpgroup_product(float (&sums)[64], const unsigned (&a)[4],
                                                  std::uint64_t b, bool accumulate) {
  asm volatile(
      "{ .reg .pred keep; setp.ne.b32 keep, %69, 0; "
      "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 { "
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63 "
      "}, {%64, %65, %66, %67}, %68, keep, 1, 1, 0; }"
      : EINFOLD_SIXTEEN(0), EINFOLD_SIXTEEN(16), EINFOLD_SIXTEEN(32), EINFOLD_SIXTEEN(48)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(static_cast<int>(accumulate)));
}

#undef EINFOLD_SIXTEEN
#undef EINFOLD_FOUR

}  // namespace einfold::gpu

#endif
