// A float32 matrix product for each parent, on Hopper's tensor cores. As in the split product, each
// number is three bfloat16 pieces, and each step of 32 terms starts from zero. The terms are
// gathered and split while the step before them is multiplied: the rows into registers, and the
// columns into shared memory.
#include <cuda_bf16.h>

#include <cstddef>

#include "gpu/nvidia/warpgroup.cuh"
#include "gpu/portable/fibres.cuh"

namespace einfold::gpu {
namespace {

constexpr int side = fibre_split_side;

// With three, one warpgroup may be a step ahead of the other, and keep the tensor cores busy.
constexpr int gathered_stages = 3;
constexpr int gathered_stage_bytes = side * split_line_bytes;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int tile_sums = side * side / block_threads;

// The least and the largest magnitude that a thread has split, as bits. Zeros do not count.
struct Magnitudes {
  unsigned least = ~0U, largest = 0;

  __device__ __forceinline__ void add(float x, float y) {
    const unsigned first = 2 * __float_as_uint(x);
    const unsigned second = 2 * __float_as_uint(y);
    least = __vimin3_u32(least, first - 1, second - 1);
    largest = __vimax3_u32(largest, first, second);
  }

  // As is_splittable(): from 2^-102 to under 2^127.
  __device__ bool are_splittable() const {
    return least >= ((127U - 102) << 24) - 1 && largest < (127U + 127) << 24;
  }
};

// Takes the leading piece off two numbers.
__device__ __forceinline__ unsigned take_pieces(float& x, float& y) {
  const __nv_bfloat162 rounded = __floats2bfloat162_rn(x, y);
  const unsigned bits = *reinterpret_cast<const unsigned*>(&rounded);
  x -= __uint_as_float(bits << 16);
  y -= __uint_as_float(bits & 0xFFFF0000U);
  return bits;
}

// A thread's part of the rows of one step: by piece, by half of the terms, as the tensor cores
// take them.
struct RowPieces {
  unsigned at[3][2][4];
};

// With g = lane / 4 and t = lane % 4, a thread has the rows g and g + 8 of its warp's 16, and the
// terms 2 t and 2 t + 1 of every 8. It also has one column, for half of the terms.
struct Gatherer {
  const float* rows[2];
  const float* column;
  float of_rows[16], of_column[16];
  Magnitudes magnitudes{};

  // The table repeats its last term, so a step may be loaded whole.
  __device__ __forceinline__ void load_rows(const TermTable& table, unsigned first, int half) {
#pragma unroll
    for (int i = 8 * half; i < 8 * half + 8; ++i)
      of_rows[i] = rows[i / 2 % 2][table.rows[first + row_term(i)]];
  }

  __device__ __forceinline__ void load_column(const TermTable& table, unsigned first, int half) {
#pragma unroll
    for (int i = 8 * half; i < 8 * half + 8; ++i)
      of_column[i] = column[table.columns[first + column_term(i)]];
  }

  __device__ __forceinline__ void load(const TermTable& table, unsigned first) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      load_column(table, first, half);
      load_rows(table, first, half);
    }
  }

  // Splits the step that was loaded, and loads the next into each register as soon as that is free.
  // A stage holds the columns by piece, group of 8 terms, column and term.
  __device__ __forceinline__ void advance(const TermTable& table, unsigned first, unsigned count,
                                          RowPieces& pieces, std::byte* stage) {
    if (count - first < split_step) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        if (first + row_term(i) >= count) of_rows[i] = 0;
        if (first + column_term(i) >= count) of_column[i] = 0;
      }
    }
    const bool has_next = first + split_step < count;
    auto* target =
        reinterpret_cast<uint4*>(stage) + threadIdx.x / side * 2 * side + threadIdx.x % side;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* x = of_column + 8 * half;
#pragma unroll
      for (int i = 0; i < 8; i += 2) magnitudes.add(x[i], x[i + 1]);
#pragma unroll
      for (int piece = 0; piece < 3; ++piece) {
        target[(4 * piece + half) * side] = {take_pieces(x[0], x[1]), take_pieces(x[2], x[3]),
                                             take_pieces(x[4], x[5]), take_pieces(x[6], x[7])};
      }
    }
    fence_bulk_copies();
    if (has_next) {
      load_column(table, first + split_step, 0);
      load_column(table, first + split_step, 1);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* x = of_rows + 8 * half;
#pragma unroll
      for (int i = 0; i < 8; i += 2) magnitudes.add(x[i], x[i + 1]);
#pragma unroll
      for (int i = 0; i < 12; ++i)
        pieces.at[i / 4][half][i % 4] = take_pieces(x[i % 4 * 2], x[i % 4 * 2 + 1]);
      if (has_next) load_rows(table, first + split_step, half);
    }
  }

  __device__ static unsigned row_term(int i) { return threadIdx.x % 4 * 2 + i / 4 * 8 + i % 2; }
  __device__ static unsigned column_term(int i) { return threadIdx.x / side * 16 + i; }
};

__device__ __forceinline__ void start_gathered_step(float (&sums)[tile_sums], RowPieces& rows,
                                                    const std::byte* stage) {
  const std::uint64_t columns =
      matrix_descriptor(static_cast<SharedAddress>(__cvta_generic_to_shared(stage)), side);
  constexpr int pairs[6][2] = {{2, 0}, {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}};
  pin(rows.at);
  begin_products(sums);
#pragma unroll
  for (int i = 0; i < 12; ++i) {
    warpgroup_product(sums, rows.at[pairs[i / 2][0]][i % 2],
                      columns + (4 * pairs[i / 2][1] + 2 * (i % 2)) * side, i > 0);
  }
  commit_products();
}

// The column of a thread's sum number i. Its row is number i / 2 % 2 of the thread's two.
__device__ __forceinline__ unsigned column_of_sum(int i) {
  return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
}

__global__ void __launch_bounds__(block_threads, 1)
    fibre_split(const __grid_constant__ FibreParams params, Index first_task) {
  extern __shared__ __align__(128) std::byte stages[];
  __shared__ __align__(16) TermTable table;
  __shared__ __align__(16) Index column_sources[side], column_targets[side];
  const TileTask<float> task(params, first_task);
  if (task.is_idle()) return;

  const unsigned first_row = task.row_tile * side + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const Offsets rows[2] = {task.row(first_row), task.row(first_row + 8)};
  const Offsets column = task.column(task.column_tile * side + threadIdx.x % side);
  if (threadIdx.x < side) {
    column_sources[threadIdx.x] = column.b;
    column_targets[threadIdx.x] = column.c;
  }
  Gatherer gatherer{{task.row_operand + rows[0].a, task.row_operand + rows[1].a},
                    task.column_operand + column.b};

  float totals[tile_sums] = {};
  float sums[tile_sums] = {};
#pragma unroll 1
  for (Index first = 0; first < task.terms; first += TermTable::size) {
    const unsigned count = task.list_terms(first, table);
    const auto stage_of = [&](unsigned term) {
      return stages + term / split_step % gathered_stages * gathered_stage_bytes;
    };
    const auto step = [&](unsigned term, RowPieces& pieces, RowPieces& next) {
      start_gathered_step(sums, pieces, stage_of(term));
      if (term + split_step < count)
        gatherer.advance(table, term + split_step, count, next, stage_of(term + split_step));
      __syncthreads();
      await_products(sums);
      pin(pieces.at);
#pragma unroll
      for (int i = 0; i < tile_sums; ++i) totals[i] += sums[i];
    };
    RowPieces even, odd;
    gatherer.load(table, 0);
    gatherer.advance(table, 0, count, even, stage_of(0));
    __syncthreads();
#pragma unroll 1
    for (unsigned term = 0; term < count; term += 2 * split_step) {
      step(term, even, odd);
      if (term + split_step < count) step(term + split_step, odd, even);
    }
  }

  // Such numbers are rare, so the tile is simply made again by plain arithmetic.
  if (__syncthreads_or(!gatherer.magnitudes.are_splittable())) {
#pragma unroll
    for (float& total : totals) total = 0;
#pragma unroll 1
    for (Index first = 0; first < task.terms; first += TermTable::size) {
      const unsigned count = task.list_terms(first, table);
#pragma unroll
      for (float& sum : sums) sum = 0;
#pragma unroll 1
      for (unsigned term = 0; term < count; ++term) {
        const float* columns = task.column_operand + table.columns[term];
        const float x[2] = {gatherer.rows[0][table.rows[term]], gatherer.rows[1][table.rows[term]]};
#pragma unroll
        for (int i = 0; i < tile_sums; ++i)
          sums[i] = fma(x[i / 2 % 2], columns[column_sources[column_of_sum(i)]], sums[i]);
      }
#pragma unroll
      for (int i = 0; i < tile_sums; ++i) totals[i] += sums[i];
    }
  }

  const auto for_each_result = [&](int width, const auto& visit) {
#pragma unroll
    for (int i = 0; i < tile_sums; i += width) {
      const Index in_row = rows[i / 2 % 2].c;
      const Index in_column = column_targets[column_of_sum(i)];
      if (in_row != outside && in_column != outside) visit(i, task.c + in_row + in_column);
    }
  };
  if (task.accumulates()) for_each_result(1, [&](int i, const float* old) { totals[i] += *old; });
  if (params.stores_pairs && !task.is_segment) {
    for_each_result(2, [&](int i, float* target) {
      *reinterpret_cast<float2*>(target) = {totals[i], totals[i + 1]};
    });
  } else {
    for_each_result(1, [&](int i, float* target) { *target = totals[i]; });
  }
}

#else

__global__ void fibre_split(const __grid_constant__ FibreParams, Index) { __trap(); }

#endif

}  // namespace

cudaError_t launch_fibre_split(const FibreParams& params, cudaStream_t stream) {
  constexpr int bytes = gathered_stages * gathered_stage_bytes;
  cudaFuncSetAttribute(fibre_split, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  return launch_tasks(params.tasks, [&](Index first, unsigned blocks) {
    fibre_split<<<blocks, block_threads, bytes, stream>>>(params, first);
  });
}

}  // namespace einfold::gpu
