// Splits an operand of any strides into bfloat16 pieces, laid out as the tensor cores read them:
// by tile, step, piece, group of 8 terms, line and term.
#pragma once

#include <cuda_bf16.h>

#include "gpu/elements.cuh"
#include "gpu/indexing.cuh"

namespace einfold::gpu {

inline constexpr int pack_lines = 64;
inline constexpr int pack_steps = block_threads / split_step;

// Outside this range a piece would overflow, or be too small to keep its bits. NaN is outside too.
__device__ __forceinline__ bool is_splittable(float value) {
  return value == 0 || (fabsf(value) >= 0x1p-102F && fabsf(value) < 0x1p127F);
}

template <class T, bool IsRows>
__global__ void __launch_bounds__(block_threads)
    split_pack(const __grid_constant__ SplitParams params, const T* operand, std::byte* workspace) {
  constexpr int parts = sizeof(T) / sizeof(float);
  constexpr int tile_lines = IsRows ? split_rows : split_columns;
  constexpr int line_parts = IsRows ? 1 : parts;
  const auto own = [](const Offsets& at) { return IsRows ? at.a : at.b; };
  const Space lines = IsRows ? params.rows : params.columns;
  const unsigned tiles = IsRows ? params.row_tiles : params.column_tiles;
  const unsigned step_blocks = blocks_for(params.steps, pack_steps);
  const unsigned first_step = blockIdx.x % step_blocks * pack_steps;
  const unsigned line_block = blockIdx.x / step_blocks;
  const unsigned tile = line_block / (tile_lines / pack_lines);  // over the whole batch
  const unsigned line_in_tile =
      line_block % (tile_lines / pack_lines) * pack_lines + threadIdx.x / 4;
  const unsigned line = tile % tiles * tile_lines + line_in_tile;
  const bool line_exists = line / line_parts < lines.volume;

  __shared__ std::int64_t term_offsets[block_threads];
  const unsigned term = first_step * split_step / parts + threadIdx.x;
  term_offsets[threadIdx.x] =
      term < params.terms.volume ? own(locate(params.digits, params.terms, term)) : outside;
  operand += own(locate(params.digits, params.batch, tile / tiles)) +
             own(locate(params.digits, lines, line_exists ? line / line_parts : 0));
  __syncthreads();

  using Group = Vector<__nv_bfloat162, 4>;
  constexpr int piece_groups = split_step / 8 * tile_lines;
  const unsigned group = threadIdx.x % 4;
  auto* target =
      reinterpret_cast<Group*>(workspace + (IsRows ? params.a_offset : params.b_offset)) +
      (std::int64_t{tile} * params.steps + first_step) * (3 * piece_groups) + group * tile_lines +
      line_in_tile;
  bool splittable = true;
#pragma unroll 2
  for (unsigned step = 0; step < min(pack_steps, params.steps - first_step); ++step) {
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; i += parts) {
      const std::int64_t offset = term_offsets[(step * split_step + group * 8 + i) / parts];
      const T value = line_exists && offset != outside ? operand[offset] : T{};
      if constexpr (parts == 1) {
        values[i] = value;
      } else {
        // An even column gives the real part of the product, and an odd one the imaginary.
        values[i] = IsRows || line % 2 == 0 ? value.re : value.im;
        values[i + 1] = IsRows ? value.im : line % 2 == 0 ? -value.im : value.re;
      }
    }
#pragma unroll
    for (const float value : values) splittable &= is_splittable(value);
#pragma unroll
    for (int piece = 0; piece < 3; ++piece) {
      Group rounded;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        rounded.at[i] = __floats2bfloat162_rn(values[2 * i], values[2 * i + 1]);
        values[2 * i] -= __low2float(rounded.at[i]);
        values[2 * i + 1] -= __high2float(rounded.at[i]);
      }
      *reinterpret_cast<uint4*>(target + (step * 3 + piece) * piece_groups) =
          *reinterpret_cast<const uint4*>(&rounded);
    }
  }
  if (!splittable) *reinterpret_cast<int*>(workspace) = 1;
}

}  // namespace einfold::gpu
