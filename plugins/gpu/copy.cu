// Copies between any strides: in order, transposed through shared memory, or converting the type.
#include "gpu/convert.cuh"
#include "gpu/early_launch.cuh"
#include "gpu/indexing.cuh"

namespace einfold::gpu {
namespace {

constexpr int per_thread = copy_tile / block_threads;
constexpr int y_tile = copy_tile / copy_tile_run;

template <class T, class Out>
__global__ void __launch_bounds__(block_threads)
    copy_in_order(const __grid_constant__ CopyParams params, const Tensors<T, Out> tensors) {
  T values[per_thread];
  std::int64_t targets[per_thread];
  const unsigned first = blockIdx.x * copy_tile + threadIdx.x;
  await_earlier_kernels();
#pragma unroll
  for (int i = 0; i < per_thread; ++i) {
    if (first + i * block_threads >= params.plane.x.volume) break;
    const Offsets at = locate(params.digits, params.plane.x, first + i * block_threads);
    values[i] = tensors.a == nullptr ? T{} : tensors.a[at.a];
    targets[i] = at.c;
  }
#pragma unroll
  for (int i = 0; i < per_thread; ++i) {
    if (first + i * block_threads >= params.plane.x.volume) break;
    tensors.put(tensors.c + targets[i], widened(values[i], tensors.is_bfloat));
  }
}

template <class T, class Out>
__global__ void __launch_bounds__(block_threads)
    copy_transposed(const __grid_constant__ CopyParams params, const Tensors<T, Out> tensors) {
  __shared__ T tile[copy_tile_run][y_tile + 1];
  __shared__ std::int64_t sources[copy_tile_run + y_tile];  // of the xs, then of the ys
  __shared__ std::int64_t targets[copy_tile_run + y_tile];
  const Plane& plane = params.plane;
  const int thread = threadIdx.x;
  if (thread < copy_tile_run + y_tile) {
    const bool is_x = thread < copy_tile_run;
    const Space space = is_x ? plane.x : plane.y;
    const unsigned position = is_x ? blockIdx.x % plane.x_tiles * copy_tile_run + thread
                                   : blockIdx.x / plane.x_tiles * y_tile + thread - copy_tile_run;
    // A position past the end reads the last one again, and is not written.
    const Offsets at = locate(params.digits, space, min(position, space.volume - 1));
    sources[thread] = at.a;
    targets[thread] = position < space.volume ? at.c : outside;
  }
  __syncthreads();

  await_earlier_kernels();
  const T* source = tensors.a + sources[copy_tile_run + thread % y_tile];
  T values[per_thread];
  constexpr int x_step = block_threads / y_tile;
#pragma unroll
  for (int i = 0; i < per_thread; ++i) values[i] = source[sources[thread / y_tile + i * x_step]];
#pragma unroll
  for (int i = 0; i < per_thread; ++i)
    tile[thread / y_tile + i * x_step][thread % y_tile] = values[i];
  __syncthreads();

  const int x = thread % copy_tile_run;
  if (targets[x] == outside) return;
  Out* target = tensors.c + targets[x];
#pragma unroll
  for (int i = 0; i < per_thread; ++i) {
    const int y = thread / copy_tile_run + i * (block_threads / copy_tile_run);
    const std::int64_t offset = targets[copy_tile_run + y];
    if (offset != outside) tensors.put(target + offset, widened(tile[x][y], tensors.is_bfloat));
  }
}

__global__ void __launch_bounds__(block_threads)
    copy_converting(const __grid_constant__ CopyParams params, const void* source, DType from,
                    void* target, DType to, bool accumulate) {
  const unsigned end = min((blockIdx.x + 1) * copy_tile, params.plane.x.volume);
  for (unsigned i = blockIdx.x * copy_tile + threadIdx.x; i < end; i += block_threads) {
    const Offsets at = locate(params.digits, params.plane.x, i);
    Number number = load_number(source, at.a, from);
    if (accumulate) {
      const Number sum = load_number(target, at.c, to);
      number = real_number(sum.re + number.re, sum.im + number.im);
    }
    store_number(target, at.c, to, number);
  }
}

}  // namespace

cudaError_t launch(const CopyParams& params, DType from, DType to, const einfold_kernel_args& args,
                   cudaStream_t stream) {
  const unsigned blocks = params.plane.tiles;
  const auto run = [&]<class T, class Out>(const Tensors<T, Out>& tensors) {
    const auto kernel = params.plane.y.count == 0 ? copy_in_order<T, Out> : copy_transposed<T, Out>;
    return launch_early(kernel, blocks, 0, stream, params, tensors);
  };
  if (from == to) {
    // Any type of the same size moves the same bits.
    return visit_arithmetic(is_short_type(to) ? DType::uint16 : to,
                            [&]<class T>(T) { return run(Tensors<T>(args)); });
  }
  if (to == accumulator_of(from)) return run(Tensors<Short, float>(args, from));
  if (from == accumulator_of(to)) return run(Tensors<float, Short>(args, to));
  copy_converting<<<blocks, block_threads, 0, stream>>>(params, args.a, from, args.c, to,
                                                        args.accumulate != 0);
  return cudaGetLastError();
}

}  // namespace einfold::gpu
