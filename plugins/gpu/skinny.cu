// Products of a large tensor with a small one, which are bound by the traffic of the large one.
#include "gpu/early_launch.cuh"
#include "gpu/elements.cuh"
#include "gpu/indexing.cuh"

namespace einfold::gpu {
namespace {

constexpr int rows = skinny_rows_per_thread;

template <class In, class Out, int Width>
__global__ void __launch_bounds__(block_threads, 2)
    skinny(const __grid_constant__ SkinnyParams params, const Tensors<In, Out> tensors) {
  using T = SumOf<In>;
  constexpr int lanes = 16 / sizeof(T) < Width ? 16 / sizeof(T) : Width;
  const unsigned terms = params.terms.volume;
  const unsigned columns = blocks_for(params.columns.volume, Width) * Width;
  extern __shared__ Vector<std::int64_t, 2> shared[];
  T* small = reinterpret_cast<T*>(shared);  // terms by columns
  auto* term_offsets = reinterpret_cast<std::int64_t*>(small + terms * columns);
  std::int64_t* column_offsets = term_offsets + terms;

  const unsigned row_blocks = blocks_for(params.rows.volume, block_threads * rows);
  const Offsets batch = locate(params.digits, params.batch, blockIdx.x / row_blocks);
  const unsigned first = blockIdx.x % row_blocks * (block_threads * rows) + threadIdx.x;
  const In* sources[rows];
  Out* targets[rows];
#pragma unroll
  for (int i = 0; i < rows; ++i) {
    const unsigned row = min(first + i * block_threads, params.rows.volume - 1);
    const Offsets at = batch + locate(params.digits, params.rows, row);
    sources[i] = tensors.a + at.a;
    targets[i] = tensors.c + at.c;
  }
  await_earlier_kernels();
  for (unsigned i = threadIdx.x; i < terms * columns; i += block_threads) {
    const Offsets term = locate(params.digits, params.terms, i / columns);
    const Offsets column =
        locate(params.digits, params.columns, min(i % columns, params.columns.volume - 1));
    small[i] = tensors.get(tensors.b + batch.b + term.b + column.b);
    if (i % columns == 0) term_offsets[i / columns] = term.a;
    if (i < columns) column_offsets[i] = column.c;
  }
  __syncthreads();

  for (unsigned column = 0; column < columns; column += Width) {
    T sums[rows][Width] = {};
#pragma unroll 4
    for (unsigned term = 0; term < terms; ++term) {
      T a[rows];
#pragma unroll
      for (int i = 0; i < rows; ++i) a[i] = tensors.get(sources[i] + term_offsets[term]);
      const auto* b = reinterpret_cast<const Vector<T, lanes>*>(small + term * columns + column);
#pragma unroll
      for (int j = 0; j < Width; j += lanes) {
        const Vector<T, lanes> some = b[j / lanes];
#pragma unroll
        for (int l = 0; l < lanes * rows; ++l) {
          T& sum = sums[l % rows][j + l / rows];
          sum = multiply_add(a[l % rows], some.at[l / rows], sum);
        }
      }
    }
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      if (column + j >= params.columns.volume) break;
#pragma unroll
      for (int i = 0; i < rows; ++i) {
        if (first + i * block_threads >= params.rows.volume) break;
        tensors.put(targets[i] + column_offsets[column + j], sums[i][j]);
      }
    }
  }
}

}  // namespace

cudaError_t launch(const SkinnyParams& params, DType from, DType to,
                   const einfold_kernel_args& args, cudaStream_t stream) {
  const unsigned blocks =
      blocks_for(params.rows.volume, block_threads * rows) * params.batch.volume;
  const unsigned columns = blocks_for(params.columns.volume, params.width) * params.width;
  const auto run = [&]<class T, class Out>(const Tensors<T, Out>& tensors) {
    auto kernel = params.width == 2   ? skinny<T, Out, 2>
                  : params.width == 4 ? skinny<T, Out, 4>
                                      : skinny<T, Out, 8>;
    if constexpr (sizeof(T) <= 8) {
      if (params.width == 16) kernel = skinny<T, Out, 16>;
    }
    const size_t bytes = params.terms.volume * columns * sizeof(SumOf<T>) +
                         (params.terms.volume + columns) * sizeof(std::int64_t);
    return launch_early(kernel, blocks, bytes, stream, params, tensors);
  };
  if (is_short_type(from)) return visit_short(from, to, args, run);
  return visit_floating(from, [&]<class T>(T) { return run(Tensors<T>(args)); });
}

}  // namespace einfold::gpu
