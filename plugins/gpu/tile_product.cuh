// One thread's part of the product of two tiles in shared memory.
#pragma once

#include "gpu/elements.cuh"
#include "gpu/instructions.cuh"

namespace einfold::gpu {

// A thread sums the rows first_row + 8 i and the columns first_column + 4 j, so that neighbouring
// threads write neighbouring elements. Shared memory holds one line for each term, ordered so that
// a thread's own rows, and its own columns, are adjacent and load as vectors. Unless it is
// `ForNvidia`, a "warp" is only a name for 32 threads, which exchange nothing.
template <class T, int RowWarps, int Rows, int Columns, bool ForNvidia>
struct TileProduct {
  static constexpr bool on_tensor_cores = ForNvidia && std::is_same_v<T, double>;
  static constexpr int rows = RowWarps * 8 * Rows;
  static constexpr int columns = 8 / RowWarps * 4 * Columns;

  static constexpr int widest = sizeof(T) <= 4 ? 4 : 16 / sizeof(T);
  static constexpr int row_vector = on_tensor_cores ? 1 : widest;
  static constexpr int column_vector = Columns % widest == 0 ? widest : 2;

  // Successive lines, and successive groups of rows, start in different banks.
  static constexpr int skew = on_tensor_cores ? 4 : widest;
  static constexpr int bank_elements = sizeof(T) <= 4 ? 32 : 128 / sizeof(T);
  static constexpr int a_line =
      (rows / 8 * 9 + bank_elements - 1) / bank_elements * bank_elements + skew;
  static constexpr int b_line =
      (columns + bank_elements - 1) / bank_elements * bank_elements + skew;
  static constexpr int stage_elements = tile_depth * (a_line + b_line);

  __device__ static int row_place(int row) {
    return row / (8 * row_vector) * (9 * row_vector) + row % 8 * row_vector + row / 8 % row_vector;
  }
  __device__ static int column_place(int column) {
    return column / (4 * column_vector) * (4 * column_vector) + column % 4 * column_vector +
           column / 4 % column_vector;
  }

  int lane = threadIdx.x % 32;
  int warp_row = threadIdx.x / 32 % RowWarps * (8 * Rows);
  int warp_column = threadIdx.x / 32 / RowWarps * (4 * Columns);
  int first_row = warp_row + (on_tensor_cores ? lane / 4 : lane % 8);
  int first_column = warp_column + (on_tensor_cores ? lane % 4 : lane / 8);
  T sums[Rows][Columns] = {};

  // The lines from `terms` on are zero.
  __device__ __forceinline__ void add_stage(const T* a, const T* b, unsigned terms) {
    constexpr int step = on_tensor_cores ? 8 : 4;
#pragma unroll
    for (int term = 0; term < tile_depth; term += step) {
      if (term > 0 && term >= terms) break;
      if constexpr (on_tensor_cores) {
        add_eight_terms(a + term * a_line, b + term * b_line);
      } else {
#pragma unroll
        for (int k = term; k < term + step; ++k) add_term(a + k * a_line, b + k * b_line);
      }
    }
  }

 private:
  __device__ __forceinline__ void add_term(const T* a, const T* b) {
    using RowVector = Vector<T, row_vector>;
    using ColumnVector = Vector<T, column_vector>;
    const auto* own_a = reinterpret_cast<const RowVector*>(a + row_place(first_row));
    const auto* own_b = reinterpret_cast<const ColumnVector*>(b + column_place(first_column));
    RowVector left[Rows / row_vector];
#pragma unroll
    for (int i = 0; i < Rows / row_vector; ++i) left[i] = own_a[9 * i];
#pragma unroll
    for (int j = 0; j < Columns; j += column_vector) {
      const ColumnVector right = own_b[4 * (j / column_vector)];
#pragma unroll
      for (int l = 0; l < column_vector; ++l) {
#pragma unroll
        for (int i = 0; i < Rows; ++i) {
          sums[i][j + l] =
              multiply_add(left[i / row_vector].at[i % row_vector], right.at[l], sums[i][j + l]);
        }
      }
    }
  }

  __device__ __forceinline__ void add_eight_terms(const double* a, const double* b) {
    a += lane % 4 * a_line + row_place(first_row);
    b += lane % 4 * b_line + warp_column + lane / 4;
    double left[Rows / 2][4];
#pragma unroll
    for (int i = 0; i < 2 * Rows; ++i)
      left[i / 4][i % 4] = a[i / 2 % 2 * 4 * a_line + (i / 4 * 2 + i % 2) * 9];
#pragma unroll
    for (int j = 0; j < Columns; j += 2) {
      const double right[2] = {b[4 * j], b[4 * j + 4 * b_line]};
#pragma unroll
      for (int i = 0; i < Rows; i += 2) {
        warp_multiply_add(left[i / 2], right, sums[i][j], sums[i][j + 1], sums[i + 1][j],
                          sums[i + 1][j + 1]);
      }
    }
  }
};

}  // namespace einfold::gpu
