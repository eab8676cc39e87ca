// Sums and products with little reuse, for every type: each result is a dot product of its own.
#include "gpu/elements.cuh"
#include "gpu/indexing.cuh"

namespace einfold::gpu {
namespace {

// Independent loads in flight for each thread.
constexpr int ways = 4;

// Long sums go in stretches, so that the running total does not swallow the terms.
constexpr unsigned stretch_rounds = 64;

template <class T>
__device__ __forceinline__ T add_term(const DotParams& params, const Tensors<T>& tensors,
                                      Offsets at, T sum) {
  const T a = tensors.a[at.a];
  return params.multiplies ? multiply_add(a, tensors.b[at.b], sum) : add(sum, a);
}

// For short sums: a thread has several results.
template <class T>
__global__ void __launch_bounds__(block_threads)
    many_short_sums(const __grid_constant__ DotParams params, const Tensors<T> tensors) {
  const unsigned first = blockIdx.x * (block_threads * ways) + threadIdx.x;
  Offsets origins[ways];
  T sums[ways] = {};
#pragma unroll
  for (int i = 0; i < ways; ++i) {
    const unsigned result = min(first + i * block_threads, params.results.volume - 1);
    origins[i] = locate(params.digits, params.results, result);
  }
  for (unsigned term = 0; term < params.terms.volume; ++term) {
    const Offsets at = locate(params.digits, params.terms, term);
#pragma unroll
    for (int i = 0; i < ways; ++i) sums[i] = add_term(params, tensors, origins[i] + at, sums[i]);
  }
#pragma unroll
  for (int i = 0; i < ways; ++i) {
    if (first + i * block_threads < params.results.volume)
      tensors.put(tensors.c + origins[i].c, sums[i]);
  }
}

template <class T>
__device__ __forceinline__ T lane_sum(const DotParams& params, const Tensors<T>& tensors,
                                      Offsets origin, unsigned term, unsigned end, unsigned lanes) {
  T total{};
  while (term < end && end - term > (ways - 1) * lanes) {
    T sums[ways] = {};
    for (unsigned round = 0; round < stretch_rounds && term + (ways - 1) * lanes < end; ++round) {
      Offsets at[ways];
#pragma unroll
      for (int i = 0; i < ways; ++i, term += lanes)
        at[i] = origin + locate(params.digits, params.terms, term);
#pragma unroll
      for (int i = 0; i < ways; ++i) sums[i] = add_term(params, tensors, at[i], sums[i]);
    }
    total = add(total, add(add(sums[0], sums[1]), add(sums[2], sums[3])));
  }
  for (; term < end; term += lanes) {
    total = add_term(params, tensors, origin + locate(params.digits, params.terms, term), total);
  }
  return total;
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    shared_sums(const __grid_constant__ DotParams params, const Tensors<T> tensors) {
  __shared__ T partial[block_threads];
  const unsigned lanes = 1U << params.lanes_log2;
  const unsigned per_block = block_threads >> params.lanes_log2;
  const unsigned lane = params.lanes_adjacent ? threadIdx.x % lanes : threadIdx.x / per_block;
  const unsigned result = blockIdx.x * per_block +
                          (params.lanes_adjacent ? threadIdx.x / lanes : threadIdx.x % per_block);
  const Offsets origin =
      locate(params.digits, params.results, min(result, params.results.volume - 1));
  const unsigned begin = blockIdx.y * params.shares.length;
  T sum = lane_sum(params, tensors, origin, begin + lane,
                   min(begin + params.shares.length, params.terms.volume), lanes);
  for (unsigned half = lanes / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) partial[threadIdx.x] = sum;
    __syncthreads();
    if (lane < half)
      sum = add(sum, partial[threadIdx.x + half * (params.lanes_adjacent ? 1 : per_block)]);
  }
  if (lane == 0 && result < params.results.volume) {
    tensors.put(tensors.c + origin.c + blockIdx.y * params.shares.stride, sum);
  }
}

}  // namespace

cudaError_t launch(const DotParams& params, DType dtype, const einfold_kernel_args& args,
                   cudaStream_t stream) {
  const bool short_sums = params.lanes_log2 == 0 && params.terms.volume < 2 * ways;
  const unsigned per_block = short_sums ? block_threads * ways : block_threads >> params.lanes_log2;
  const dim3 blocks(blocks_for(params.results.volume, per_block), params.shares.count);
  return visit_arithmetic(dtype, [&]<class T>(T) {
    const auto kernel = short_sums ? many_short_sums<T> : shared_sums<T>;
    kernel<<<blocks, block_threads, 0, stream>>>(params, Tensors<T>(args));
    return cudaGetLastError();
  });
}

}  // namespace einfold::gpu
