// The product of two tiles of short floats on the tensor cores, summed in float32.
#pragma once

#include "gpu/indexing.cuh"
#include "gpu/tile_product.cuh"

namespace einfold::gpu {

// Starts to load a short float, which is too small for an asynchronous copy. It gets a register of
// its own, since packing two would wait for both.
__device__ __forceinline__ unsigned start_load(const Short* source) {
  unsigned bits;
  asm volatile("ld.global.L2::128B.u16 %0, [%1];" : "=r"(bits) : "l"(source));
  return bits;
}

template <int RowWarps, int Rows, int Columns>
struct TileProduct<Short, RowWarps, Rows, Columns, true> {
  static constexpr int rows = RowWarps * 8 * Rows;
  static constexpr int columns = 8 / RowWarps * 4 * Columns;

  // Eight successive lines start in different banks.
  static constexpr int a_line = rows + 8;
  static constexpr int b_line = blocks_for(columns, 64) * 64 + 8;
  static constexpr int stage_elements = tile_depth * (a_line + b_line);

  // The instruction gives a thread two adjacent columns, which are four apart in the tile.
  __device__ static int row_place(int row) { return row; }
  __device__ static int column_place(int column) {
    return column / 8 * 8 + column % 4 * 2 + column / 4 % 2;
  }

  int lane = threadIdx.x % 32;
  int warp_row = threadIdx.x / 32 % RowWarps * (8 * Rows);
  int warp_column = threadIdx.x / 32 / RowWarps * (4 * Columns);
  int first_row = warp_row + lane / 4;
  int first_column = warp_column + lane % 4;
  float sums[Rows][Columns] = {};

#if __CUDA_ARCH__ >= 800
  __device__ __forceinline__ void add_stage(const Short* a, const Short* b, bool is_bfloat) {
    static_assert(tile_depth == 16);
    a += (lane % 8 + lane / 16 * 8) * a_line + warp_row + lane / 8 % 2 * 8;
    b += lane % 16 * b_line + warp_column;
    unsigned left[Rows / 2][4];
    unsigned right[Columns / 2][2];
#pragma unroll
    for (int i = 0; i < Rows / 2; ++i) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(left[i][0]), "=r"(left[i][1]), "=r"(left[i][2]), "=r"(left[i][3])
                   : "r"(static_cast<unsigned>(__cvta_generic_to_shared(a + 16 * i))));
    }
#pragma unroll
    for (int j = 0; j < Columns / 2; ++j) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
                   : "=r"(right[j][0]), "=r"(right[j][1])
                   : "r"(static_cast<unsigned>(__cvta_generic_to_shared(b + 8 * j))));
    }
#define EINFOLD_MULTIPLY_ADD(type)                                                     \
  _Pragma("unroll") for (int n = 0; n < Rows / 2 * (Columns / 2); ++n) {               \
    const int i = n % (Rows / 2), j = n / (Rows / 2);                                  \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                \
                 ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"          \
                 : "+f"(sums[2 * i][2 * j]), "+f"(sums[2 * i][2 * j + 1]),             \
                   "+f"(sums[2 * i + 1][2 * j]), "+f"(sums[2 * i + 1][2 * j + 1])      \
                 : "r"(left[i][0]), "r"(left[i][1]), "r"(left[i][2]), "r"(left[i][3]), \
                   "r"(right[j][0]), "r"(right[j][1]));                                \
  }
    if (is_bfloat) {
      EINFOLD_MULTIPLY_ADD("bf16")
    } else {
      EINFOLD_MULTIPLY_ADD("f16")
    }
#undef EINFOLD_MULTIPLY_ADD
  }
#else
  // Turing lacks that instruction.
  __device__ __forceinline__ void add_stage(const Short* a, const Short* b, bool is_bfloat) {
#pragma unroll 2
    for (int term = 0; term < tile_depth; ++term, a += a_line, b += b_line) {
#pragma unroll
      for (int n = 0; n < Rows * Columns; ++n) {
        const int i = n % Rows, j = n / Rows;
        sums[i][j] += widened(a[first_row + 8 * i], is_bfloat) *
                      widened(b[column_place(first_column) + j / 2 * 8 + j % 2], is_bfloat);
      }
    }
  }
#endif
};

}  // namespace einfold::gpu
