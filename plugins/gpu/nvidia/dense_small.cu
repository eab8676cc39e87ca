// Factorizations of small matrices in one launch: a team of threads takes each member into shared
// memory, and checks, factors and stores it. The algorithms are in device/gpu/small.
#include "device/gpu/small/routines.h"
#include "gpu/dense.h"
#include "gpu/eigh.h"

namespace einfold::gpu::small {
namespace {

constexpr int warp = 32;
constexpr unsigned whole_warp = ~0U;

// For the block's own use, beside the members.
constexpr Index reserved_bytes = KiB;

// Part of a warp, whose teams then run in step, or else a whole block.
struct Team {
  int size, lanes, crews;
  int size_bits, lane_bits;
  int rank, lane, crew;

  __device__ bool is_alone() const { return size > warp; }
  __device__ void sync_crew() const { __syncwarp(); }
  __device__ void sync() const { size > warp ? __syncthreads() : __syncwarp(); }

  template <class Number>
  __device__ Number across(Number value, int bit) const {
    return __shfl_xor_sync(whole_warp, value, bit);
  }

  __device__ bool anyone(bool condition) const {
    if (size > warp) return __syncthreads_or(condition) != 0;
    __syncwarp();
    return __any_sync(whole_warp, condition) != 0;
  }

  template <class Real>
  __device__ Real largest(Real value) const {
    __shared__ Real of_warps[most_threads / warp];
    for (int bit = 1; bit < min(size, warp); bit *= 2) value = fmax(value, across(value, bit));
    if (size <= warp) return value;
    if (rank % warp == 0) of_warps[rank / warp] = value;
    __syncthreads();
#pragma unroll 1
    for (int other = 0; other < size / warp; ++other) value = fmax(value, of_warps[other]);
    __syncthreads();
    return value;
  }
};

template <Dense Routine, class T, bool OnChip>
__global__ void __launch_bounds__(most_threads) factor_members(const __grid_constant__ Job job) {
  extern __shared__ Pair<double> chip_memory[];
  const int shift = __ffs(job.threads) - 1;
  const int slot = threadIdx.x >> shift;
  const Index index = Index{blockIdx.x} * (blockDim.x >> shift) + slot;
  const bool is_spare = index >= job.members;
  T* memory = OnChip ? reinterpret_cast<T*>(chip_memory) + slot * job.elements
                     : static_cast<T*>(job.workspace) + index * job.elements;
  const int rank = threadIdx.x & (job.threads - 1);
  const int lane_bits = __ffs(job.lanes) - 1;
  const Team team{job.threads, job.lanes, job.threads >> lane_bits, shift,
                  lane_bits,   rank,      rank & (job.lanes - 1),   rank >> lane_bits};
  factor<Routine>(Member<T, Team>{job, team, is_spare ? job.members - 1 : index, is_spare, memory});
}

struct Launch {
  const Job& job;
  const Chip& chip;
  cudaStream_t stream;

  template <Dense Routine, class T>
  void operator()() const {
    auto* kernel = factor_members<Routine, T, true>;
    const int teams = job.block_threads() / job.threads;
    Index bytes = Index{sizeof(T)} * job.elements * teams;
    if (job.workspace != nullptr) {
      if constexpr (Routine == Dense::small_svd) {
        kernel = factor_members<Routine, T, false>;
        bytes = 0;
      } else {
        fail_internal("a matrix does not fit in shared memory");
      }
    }
    allow_chip_bytes(reinterpret_cast<const void*>(kernel), bytes, chip);
    kernel<<<ceil_div(job.members, teams), job.block_threads(), bytes, stream>>>(job);
    check(cudaGetLastError(), "launching a kernel");
  }
};

}  // namespace

Chip current_chip() {
  return {most_shared_bytes() - reserved_bytes,
          gpu::eigh::attribute(cudaDevAttrMultiProcessorCount)};
}

// Always the same figure, since other threads may be launching this kernel.
void allow_chip_bytes(const void* kernel, Index bytes, const Chip& chip) {
  if (bytes <= 48 * KiB - reserved_bytes) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, chip.bytes),
        "cudaFuncSetAttribute");
}

void run(const DenseCall& call, cudaStream_t stream) {
  const Chip chip = current_chip();
  visit(call, Launch{plan(call, chip), chip, stream});
}

}  // namespace einfold::gpu::small
