// The split product. Tensor cores truncate as they add, which would bias a long sum. So each step
// starts from zero, adds its smallest products first, and joins the total by an ordinary addition.
#include <cstddef>

#include "gpu/nvidia/split_pack.cuh"
#include "gpu/nvidia/warpgroup.cuh"

namespace einfold::gpu {
namespace {

constexpr int stages = 3;
constexpr int a_stage_bytes = split_rows * split_line_bytes;
constexpr int b_stage_bytes = split_columns * split_line_bytes;
constexpr int stage_bytes = a_stage_bytes + b_stage_bytes;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Blocks that run together cover a band of this many row tiles, whose operands stay in the cache.
constexpr unsigned band_tiles = 16;

struct Tile {
  unsigned batch, row, column;

  __device__ explicit Tile(const SplitParams& params) {
    const unsigned tiles = params.row_tiles * params.column_tiles;
    const unsigned band_size = band_tiles * params.column_tiles;
    const unsigned first_row = blockIdx.x % tiles / band_size * band_tiles;
    const unsigned in_band = blockIdx.x % tiles % band_size;
    const unsigned height = min(band_tiles, params.row_tiles - first_row);
    batch = blockIdx.x / tiles;
    row = first_row + in_band % height;
    column = in_band / height;
  }
};

// Each of the two warpgroups has 64 of the rows.
__device__ __forceinline__ void start_step(float (&sums)[warpgroup_sums], SharedAddress stage) {
  const std::uint64_t a = matrix_descriptor(stage + threadIdx.x / 128 * 64 * 16, split_rows);
  const std::uint64_t b = matrix_descriptor(stage + a_stage_bytes, split_columns);
  constexpr int pairs[6][2] = {{2, 0}, {0, 2}, {1, 1}, {1, 0}, {0, 1}, {0, 0}};
  begin_products(sums);
#pragma unroll
  for (int i = 0; i < 12; ++i) {
    const int half = i % 2;
    warpgroup_product(sums, a + (4 * pairs[i / 2][0] + 2 * half) * split_rows,
                      b + (4 * pairs[i / 2][1] + 2 * half) * split_columns, i > 0);
  }
  commit_products();
}

__device__ __forceinline__ void sum_steps(const SplitParams& params, const Tile& tile,
                                          const std::byte* workspace,
                                          float (&totals)[warpgroup_sums]) {
  extern __shared__ __align__(128) std::byte shared[];
  __shared__ std::uint64_t barriers[2 * stages];
  const auto memory = static_cast<SharedAddress>(__cvta_generic_to_shared(shared));
  const auto filled = static_cast<SharedAddress>(__cvta_generic_to_shared(barriers));
  const SharedAddress emptied = filled + 8 * stages;
  const unsigned first = blockIdx.y * params.shares.length;
  const unsigned steps = min(params.shares.length, params.steps - first);
  const auto start = [&](unsigned number, unsigned tiles) {
    return (std::int64_t{tile.batch} * tiles + number) * params.steps + first;
  };
  const std::byte* a =
      workspace + params.a_offset + start(tile.row, params.row_tiles) * a_stage_bytes;
  const std::byte* b =
      workspace + params.b_offset + start(tile.column, params.column_tiles) * b_stage_bytes;
  const auto load = [&](unsigned step) {
    const unsigned slot = step % stages;
    barrier_expect(filled + 8 * slot, stage_bytes);
    bulk_copy(memory + slot * stage_bytes, a + std::int64_t{step} * a_stage_bytes, a_stage_bytes,
              filled + 8 * slot);
    bulk_copy(memory + slot * stage_bytes + a_stage_bytes, b + std::int64_t{step} * b_stage_bytes,
              b_stage_bytes, filled + 8 * slot);
  };
  if (threadIdx.x == 0) {
    for (int slot = 0; slot < stages; ++slot) {
      barrier_init(filled + 8 * slot, 1);
      barrier_init(emptied + 8 * slot, block_threads / 32);
    }
    for (unsigned step = 0; step < min(stages, steps); ++step) load(step);
  }
  __syncthreads();

  float sums[warpgroup_sums] = {};
#pragma unroll 1
  for (unsigned step = 0; step < steps; ++step) {
    const unsigned slot = step % stages;
    barrier_wait(filled + 8 * slot, step / stages);
    start_step(sums, memory + slot * stage_bytes);
    // While these products run, the previous step's slot becomes free and is filled again.
    if (threadIdx.x == 0 && step > 0 && step - 1 + stages < steps) {
      barrier_wait(emptied + 8 * ((step - 1) % stages), (step - 1) / stages);
      load(step - 1 + stages);
    }
    __syncwarp();
    await_products(sums);
    if (threadIdx.x % 32 == 0) barrier_arrive(emptied + 8 * slot);
#pragma unroll
    for (int i = 0; i < warpgroup_sums; ++i) totals[i] += sums[i];
  }
}

template <class T>
__global__ void __launch_bounds__(block_threads, 1)
    split_product(const __grid_constant__ SplitParams params, const Tensors<T> tensors) {
  constexpr int parts = sizeof(T) / sizeof(float);
  constexpr int tile_columns = split_columns / parts;
  const Tile tile(params);
  __shared__ std::int64_t column_offsets[tile_columns];
  const auto offset_of = [&](Space space, unsigned position) {
    return position < space.volume ? locate(params.digits, space, position).c : outside;
  };
  if (threadIdx.x < tile_columns) {
    column_offsets[threadIdx.x] =
        offset_of(params.columns, tile.column * tile_columns + threadIdx.x);
  }

  float totals[warpgroup_sums] = {};
  if (*tensors.flag == 0)
    sum_steps(params, tile, reinterpret_cast<const std::byte*>(tensors.flag), totals);
  __syncthreads();

  T* c = tensors.c + locate(params.digits, params.batch, tile.batch).c +
         blockIdx.y * params.shares.stride;
  const unsigned first_row = tile.row * split_rows + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const std::int64_t rows[2] = {offset_of(params.rows, first_row),
                                offset_of(params.rows, first_row + 8)};
  // Reads of c go in batches, since each must otherwise wait for the write before it.
  constexpr int batch_sums = 16;
#pragma unroll
  for (int first = 0; first < warpgroup_sums; first += batch_sums) {
    T* targets[batch_sums / parts];
    T values[batch_sums / parts];
#pragma unroll
    for (int j = 0; j < batch_sums / parts; ++j) {
      const int i = first + j * parts;
      const std::int64_t row = rows[i / 2 % 2];
      const std::int64_t column = column_offsets[(i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2) / parts];
      targets[j] = row == outside || column == outside ? nullptr : c + row + column;
      if constexpr (parts == 1) {
        values[j] = totals[i];
      } else {
        values[j] = {totals[i], totals[i + 1]};
      }
      if (tensors.accumulate && targets[j] != nullptr) values[j] = add(*targets[j], values[j]);
    }
#pragma unroll
    for (int j = 0; j < batch_sums / parts; ++j) {
      if (targets[j] != nullptr) *targets[j] = values[j];
    }
  }
}

#else

// The host tells this stand-in from the real kernel by its limit on threads.
template <class T>
__global__ void __launch_bounds__(32, 1)
    split_product(const __grid_constant__ SplitParams, const Tensors<T>) {
  __trap();
}

#endif

template <class T>
cudaError_t launch_split(const SplitParams& params, const einfold_kernel_args& args,
                         cudaStream_t stream) {
  const Tensors<T> tensors(args);
  auto* workspace = static_cast<std::byte*>(args.workspace);
  const unsigned blocks = params.batch.volume * blocks_for(params.steps, pack_steps);
  cudaMemsetAsync(workspace, 0, sizeof(int), stream);
  split_pack<T, true>
      <<<blocks * params.row_tiles*(split_rows / pack_lines), block_threads, 0, stream>>>(
          params, tensors.a, workspace);
  split_pack<T, false>
      <<<blocks * params.column_tiles*(split_columns / pack_lines), block_threads, 0, stream>>>(
          params, tensors.b, workspace);
  cudaFuncSetAttribute(split_product<T>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       stages * stage_bytes);
  const dim3 tiles(params.batch.volume * params.row_tiles * params.column_tiles,
                   params.shares.count);
  split_product<T><<<tiles, block_threads, stages * stage_bytes, stream>>>(params, tensors);
  return cudaGetLastError();
}

}  // namespace

bool can_split() {
  cudaFuncAttributes attributes{};
  if (cudaFuncGetAttributes(&attributes, split_product<float>) != cudaSuccess) cudaGetLastError();
  return attributes.maxThreadsPerBlock == block_threads;
}

cudaError_t launch(const SplitParams& params, DType dtype, DType /*to*/,
                   const einfold_kernel_args& args, cudaStream_t stream) {
  return dtype == DType::float32 ? launch_split<float>(params, args, stream)
                                 : launch_split<Complex<float>>(params, args, stream);
}

}  // namespace einfold::gpu
