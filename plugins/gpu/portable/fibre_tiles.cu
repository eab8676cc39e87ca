// A matrix product for each parent, whose terms are gathered into shared memory.
#include "device/gpu/card.h"
#include "gpu/portable/fibres.cuh"
#include "gpu/tile_product.cuh"

namespace einfold::gpu {
namespace {

constexpr int fibre_stages = 2;

// A long sum joins c in stretches, so that its total does not swallow the terms.
constexpr Index fibre_stretch = 8 * TermTable::size;

// A thread loads one line of a tile of `Size` lines, for every few terms.
template <int Size, int Line, bool ForNvidia, class T>
__device__ __forceinline__ void gather(T* target, const T* source, const Index* terms,
                                       unsigned count) {
  constexpr int at_once = block_threads / Size;
#pragma unroll
  for (int i = 0; i < tile_depth; i += at_once) {
    const unsigned term = i + threadIdx.x / Size;
    start_copy<ForNvidia>(target + term * Line, source + terms[term], term < count);
  }
}

template <class T, int RowWarps, int Rows, int Columns, bool ForNvidia>
__global__ void __launch_bounds__(block_threads, 2)
    fibre_tiles(const __grid_constant__ FibreParams params, Index first_task) {
  using Product = TileProduct<T, RowWarps, Rows, Columns, ForNvidia>;
  __shared__ TermTable table;
  __shared__ Index row_offsets[Product::rows], column_offsets[Product::columns];
  extern __shared__ Vector<std::int64_t, 2> shared[];
  const TileTask<T> task(params, first_task);
  if (task.is_idle()) return;

  const unsigned row = threadIdx.x % Product::rows;
  const unsigned column = threadIdx.x % Product::columns;
  const Offsets at_row = task.row(task.row_tile * Product::rows + row);
  const Offsets at_column = task.column(task.column_tile * Product::columns + column);
  if (threadIdx.x == row) row_offsets[row] = at_row.c;
  if (threadIdx.x == column) column_offsets[column] = at_column.c;
  __syncthreads();
  const auto stage_at = [&](unsigned term) {
    return reinterpret_cast<T*>(shared) +
           term / tile_depth % fibre_stages * Product::stage_elements;
  };
  constexpr int b_place = tile_depth * Product::a_line;
  const auto load = [&](unsigned term, unsigned count) {
    gather<Product::rows, Product::a_line, ForNvidia>(
        stage_at(term) + Product::row_place(row), task.row_operand + at_row.a, table.rows + term,
        at_row.c == outside ? 0 : count - term);
    gather<Product::columns, Product::b_line, ForNvidia>(
        stage_at(term) + b_place + Product::column_place(column), task.column_operand + at_column.b,
        table.columns + term, at_column.c == outside ? 0 : count - term);
    end_copy_group();
  };

  Index first = 0;
#pragma unroll 1
  do {
    const bool accumulate = task.accumulates() || first > 0;
    Product product;
#pragma unroll 1
    for (const Index end = min(first + fibre_stretch, task.terms); first < end;
         first += TermTable::size) {
      const unsigned count = task.list_terms(first, table);
      load(0, count);
#pragma unroll 1
      for (unsigned term = 0; term < count; term += tile_depth) {
        await_copy_groups(0);
        __syncthreads();
        if (term + tile_depth < count) load(term + tile_depth, count);
        product.add_stage(stage_at(term), stage_at(term) + b_place, count - term);
      }
    }
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
      const Index in_column = column_offsets[product.first_column + 4 * j];
      if (in_column == outside) continue;
      // Reads of c go together, since each must otherwise wait for the write before it.
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const Index in_row = row_offsets[product.first_row + 8 * i];
        if (accumulate && in_row != outside)
          product.sums[i][j] = add(task.c[in_row + in_column], product.sums[i][j]);
      }
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const Index in_row = row_offsets[product.first_row + 8 * i];
        if (in_row != outside) task.c[in_row + in_column] = product.sums[i][j];
      }
    }
  } while (first < task.terms);
}

template <class T, bool IsLarge, bool ForNvidia>
cudaError_t launch_tiles(const FibreParams& params, cudaStream_t stream) {
  constexpr DType dtype = std::is_same_v<T, float>             ? DType::float32
                          : std::is_same_v<T, double>          ? DType::float64
                          : std::is_same_v<T, Complex<double>> ? DType::complex128
                                                               : DType::complex64;
  constexpr TileShape shape = fibre_tile(dtype, IsLarge);
  using Product =
      TileProduct<T, shape.row_warps, shape.thread_rows, shape.thread_columns, ForNvidia>;
  const auto kernel =
      fibre_tiles<T, shape.row_warps, shape.thread_rows, shape.thread_columns, ForNvidia>;
  constexpr int bytes = fibre_stages * Product::stage_elements * sizeof(T);
  static_assert(bytes + sizeof(TermTable) + (Product::rows + Product::columns) * sizeof(Index) <=
                turing_shared_bytes);
#ifdef EINFOLD_NVIDIA
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
#endif
  return launch_tasks(params.tasks, [&](Index first, unsigned blocks) {
    kernel<<<blocks, block_threads, bytes, stream>>>(params, first);
  });
}

}  // namespace

cudaError_t launch_fibre_tiles(const FibreParams& params, DType dtype, cudaStream_t stream) {
  return visit_floating(dtype, [&]<class T>(T) {
#ifdef EINFOLD_NVIDIA
    if constexpr (std::is_floating_point_v<T>) {
      if (params.kernel == FibreKernel::large_tiles)
        return launch_tiles<T, true, true>(params, stream);
    }
    if (!params.is_portable) return launch_tiles<T, false, true>(params, stream);
#endif
    return launch_tiles<T, false, false>(params, stream);
  });
}

}  // namespace einfold::gpu
