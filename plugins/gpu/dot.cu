// Sums and products with little reuse, for every type: each result is a dot product of its own.
#include <algorithm>
#include <utility>

#include "gpu/dot.h"
#include "gpu/early_launch.cuh"
#include "gpu/elements.cuh"
#include "gpu/indexing.cuh"

namespace einfold::gpu {
namespace {

// Independent loads in flight for each thread.
constexpr int ways = 4;

// Long sums go in stretches, so that the running total does not swallow the terms.
constexpr unsigned stretch_rounds = 64;

template <class Params, class T, class Out>
__device__ __forceinline__ SumOf<T> add_term(const Params& params, const Tensors<T, Out>& tensors,
                                             Offsets at, SumOf<T> sum) {
  const SumOf<T> a = tensors.get(tensors.a + at.a);
  return params.multiplies ? multiply_add(a, tensors.get(tensors.b + at.b), sum) : add(sum, a);
}

// A position past the end repeats the last one, and is not among the `count` that are written.
template <class Params, class T, class Out>
__device__ __forceinline__ void short_sums_at(const Params& params, const Tensors<T, Out>& tensors,
                                              const Offsets (&origins)[ways], unsigned count) {
  SumOf<T> sums[ways] = {};
  for (unsigned term = 0; term < params.terms.volume; ++term) {
    const Offsets at = locate(params.digits, params.terms, term);
#pragma unroll
    for (int i = 0; i < ways; ++i) sums[i] = add_term(params, tensors, origins[i] + at, sums[i]);
  }
#pragma unroll
  for (int i = 0; i < ways; ++i) {
    if (i < count) tensors.put(tensors.c + origins[i].c, sums[i]);
  }
}

template <class Params, class T, class Out>
__device__ __forceinline__ void block_of_short_sums(const Params& params,
                                                    const Tensors<T, Out>& tensors) {
  const unsigned first = blockIdx.x * (block_threads * ways) + threadIdx.x;
  if (first >= params.results.volume) return;
  const unsigned count = min(blocks_for(params.results.volume - first, block_threads), ways);
  Offsets origins[ways];
#pragma unroll
  for (int i = 0; i < ways; ++i) {
    origins[i] =
        i < count ? locate(params.digits, params.results, first + i * block_threads) : origins[0];
  }
  await_earlier_kernels();
  short_sums_at(params, tensors, origins, count);
}

template <class T, class Out>
__global__ void __launch_bounds__(block_threads)
    short_sums(const __grid_constant__ DotParams params, const Tensors<T, Out> tensors) {
  block_of_short_sums(params, tensors);
}

template <class T, class Out>
__global__ void __launch_bounds__(block_threads)
    repeated_short_sums(const __grid_constant__ DotParams params, const Tensors<T, Out> tensors) {
  __shared__ std::int64_t repeats[dot_repeats][3];
  const unsigned result_blocks = blocks_for(params.results.volume, block_threads);
  const unsigned result = blockIdx.x % result_blocks * block_threads + threadIdx.x;
  const unsigned first = blockIdx.x / result_blocks * dot_repeats;
  const unsigned count = min(params.repeats.volume - first, dot_repeats);
  if (threadIdx.x < dot_repeats) {
    const Offsets at =
        locate(params.digits, params.repeats, first + min(unsigned{threadIdx.x}, count - 1));
    repeats[threadIdx.x][0] = at.a;
    repeats[threadIdx.x][1] = at.b;
    repeats[threadIdx.x][2] = at.c;
  }
  const Offsets own = locate(params.digits, params.results, result);
  __syncthreads();
  if (result >= params.results.volume) return;
  await_earlier_kernels();
#pragma unroll 1
  for (unsigned done = 0; done < count; done += ways) {
    Offsets origins[ways];
#pragma unroll
    for (int i = 0; i < ways; ++i)
      origins[i] = own + Offsets{repeats[done + i][0], repeats[done + i][1], repeats[done + i][2]};
    short_sums_at(params, tensors, origins, count - done);
  }
}

template <class Params, class T, class Out>
__device__ __forceinline__ SumOf<T> lane_sum(const Params& params, const Tensors<T, Out>& tensors,
                                             Offsets origin, unsigned term, unsigned end,
                                             unsigned lanes) {
  SumOf<T> total{};
  while (term < end && end - term > (ways - 1) * lanes) {
    SumOf<T> sums[ways] = {};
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

template <class Params, class T, class Out>
__device__ __forceinline__ void block_of_shared_sums(const Params& params,
                                                     const Tensors<T, Out>& tensors) {
  __shared__ SumOf<T> partial[block_threads];
  const unsigned lanes = 1U << params.lanes_log2;
  const unsigned per_block = block_threads >> params.lanes_log2;
  const unsigned lane = params.lanes_adjacent ? threadIdx.x % lanes : threadIdx.x / per_block;
  const unsigned result = blockIdx.x * per_block +
                          (params.lanes_adjacent ? threadIdx.x / lanes : threadIdx.x % per_block);
  const Offsets origin =
      locate(params.digits, params.results, min(result, params.results.volume - 1));
  const unsigned begin = blockIdx.y * params.shares.length;
  await_earlier_kernels();
  SumOf<T> sum = lane_sum(params, tensors, origin, begin + lane,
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

template <class T, class Out>
__global__ void __launch_bounds__(block_threads)
    shared_sums(const __grid_constant__ DotParams params, const Tensors<T, Out> tensors) {
  block_of_shared_sums(params, tensors);
}

bool is_short(const DotParams& params) {
  return params.lanes_log2 == 0 && params.terms.volume <= dot_short_terms;
}

unsigned blocks_of(const DotParams& params) {
  const unsigned per_block = is_short(params) && params.repeats.count == 0
                                 ? block_threads * ways
                                 : block_threads >> params.lanes_log2;
  return blocks_for(params.results.volume, per_block) *
         blocks_for(params.repeats.volume, dot_repeats);
}

#ifdef EINFOLD_NVIDIA
// What a small kernel needs of DotParams, but for the digits.
struct SumSpaces {
  Space results, terms;
  Shares shares;
  std::uint32_t lanes_log2;
  bool lanes_adjacent;
  bool multiplies;
};

// The parameters of one launch, in about 16 KiB. The kernels' digits follow each other.
template <class T>
struct SumList {
  static constexpr int most_sums = 64;
  static constexpr int most_digits = 320;

  struct Entry {
    SumSpaces spaces;
    Tensors<T> tensors{einfold_kernel_args{}};
    unsigned blocks;
    bool is_short;
  };
  Entry entries[most_sums];
  struct {
    Digit at[most_digits];
  } digits;
};

template <class T>
__global__ void __launch_bounds__(block_threads)
    listed_sums(const __grid_constant__ SumList<T> list) {
  const auto& entry = list.entries[blockIdx.z];
  if (blockIdx.x >= entry.blocks) return;
  struct Params : SumSpaces {
    const decltype(list.digits)& digits;
  };
  const Params params{entry.spaces, list.digits};
  entry.is_short ? block_of_short_sums(params, entry.tensors)
                 : block_of_shared_sums(params, entry.tensors);
}

template <class T>
cudaError_t launch_list(std::span<const DotCall> calls, cudaStream_t stream, size_t& count) {
  SumList<T> list{};
  dim3 blocks(1, 1, 0);
  std::uint16_t digits = 0;
  const auto listed = [&](const DotParams& params, Space space) {
    std::copy_n(params.digits.at + space.first, space.count, list.digits.at + digits);
    space.first = std::exchange(digits, digits + space.count);
    return space;
  };
  for (const auto& [params, args] : calls.first(std::min<size_t>(calls.size(), list.most_sums))) {
    if (digits + params->results.count + params->terms.count > list.most_digits) break;
    list.entries[blocks.z++] = {
        {listed(*params, params->results), listed(*params, params->terms), params->shares,
         params->lanes_log2, params->lanes_adjacent, params->multiplies},
        Tensors<T>(args),
        blocks_of(*params),
        is_short(*params)};
    blocks.x = std::max(blocks.x, blocks_of(*params));
  }
  count = blocks.z;
  return launch_early(listed_sums<T>, blocks, 0, stream, list);
}
#endif

}  // namespace

bool is_small(const DotParams& params) {
  constexpr unsigned most_blocks = 32;
  constexpr unsigned most_terms_per_lane = 64;
  return params.repeats.count == 0 && params.shares.count == 1 &&
         blocks_of(params) <= most_blocks &&
         params.terms.volume >> params.lanes_log2 <= most_terms_per_lane;
}

#ifdef EINFOLD_NVIDIA
cudaError_t launch_together(std::span<const DotCall> calls, DType dtype, cudaStream_t stream,
                            size_t& count) {
  return visit_floating(dtype, [&]<class T>(T) { return launch_list<T>(calls, stream, count); });
}
#endif

cudaError_t launch(const DotParams& params, DType from, DType to, const einfold_kernel_args& args,
                   cudaStream_t stream) {
  const dim3 blocks(blocks_of(params), params.shares.count);
  const auto run = [&]<class T, class Out>(const Tensors<T, Out>& tensors) {
    auto kernel = is_short(params) ? short_sums<T, Out> : shared_sums<T, Out>;
    if (params.repeats.count > 0) kernel = repeated_short_sums<T, Out>;
    return launch_early(kernel, blocks, 0, stream, params, tensors);
  };
  if (is_short_type(from)) return visit_short(from, to, args, run);
  if (is_short_type(to)) return run(Tensors<float, Short>(args, to));
  return visit_arithmetic(from, [&]<class T>(T) { return run(Tensors<T>(args)); });
}

}  // namespace einfold::gpu
