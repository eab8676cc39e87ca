// Applies the reflectors of bulge chasing on the tensor cores, 128 sweeps to a pass over the
// matrix.
//
// A warp slides a window of 192 rows down its own columns, in registers. At each of its positions
// it applies 16 blocks of 8 reflectors as X -= U (V^H X), where V and U = V T have 72 rows. The
// window is held transposed in tiles of 16 by 8, so that one product's result is the next one's
// operand with no exchange between lanes. A tile's 16 rows are 16 real columns, or both parts of 8
// complex ones.
#include "device/gpu/card.h"
#include "gpu/instructions.cuh"
#include "gpu/nvidia/eigh_math.cuh"
#include "gpu/nvidia/eigh_waves.h"

namespace einfold::gpu::eigh {
namespace {

constexpr int chunk_tiles = full_band / 8;
constexpr int span = chunk_tiles + 1;       // tiles under one block
constexpr int depth = sweeps_per_pass / 8;  // blocks at one position
constexpr int window_tiles = depth + chunk_tiles;
constexpr int stages = 3;
constexpr int most_group = 4;  // so that a window's rows have come before its last stage begins
constexpr int most_warps = 8;

template <class T>
constexpr int parts = is_complex<T> ? 2 : 1;

// conj(V) and then -U^T, as each lane needs them for warp_multiply_add.
template <class T>
struct Fragments {
  double2 at[2 * span][parts<T>][32];
};

// One block of threads for each block of reflectors, in the order in which they are applied.
template <class T>
__global__ void prepare(Operand<T> reflectors, int first_sweep, Fragments<T>* prepared) {
  using W = Wide<T>;
  __shared__ W v[8][8 * span + 1];
  __shared__ W u[8][8 * span + 1];
  __shared__ W gram[8][8];
  __shared__ W tau[8];
  const int row = threadIdx.x;
  const int sweep = first_sweep + 8 * (depth - 1 - blockIdx.x % depth);
  const int top = sweep + blockIdx.x / depth * full_band;
  for (int i = 0; i < 8; ++i) {
    const bool stored = sweep + i < reflectors.columns && top + row < reflectors.rows && row > i &&
                        row <= i + full_band;
    const W value = stored ? widen(reflectors(top + row, sweep + i)) : W{};
    if (row == i + 1) tau[i] = value;
    v[i][row] = row == i + 1 ? W{1} : value;
  }
  __syncthreads();
  if (row < 64) {
    W sum{};
    for (int r = 0; r < 8 * span; ++r) sum = fused(conj(v[row / 8][r]), v[row % 8][r], sum);
    gram[row / 8][row % 8] = sum;
  }
  __syncthreads();
  for (int i = 0; i < 8; ++i) {
    W sum = v[i][row];
    for (int l = 0; l < i; ++l) sum = fused(-u[l][row], gram[l][i], sum);
    u[i][row] = tau[i] * sum;
  }
  __syncthreads();
  for (int e = row; e < 2 * span * 32; e += blockDim.x) {
    const int tile = e / 32 % span;
    const int g = e % 32 / 4;
    const int t = e % 4;
    W pair[2];
    for (int q = 0; q < 2; ++q) {
      pair[q] = e < span * 32 ? conj(v[g][8 * tile + 2 * t + q]) : -u[2 * t + q][8 * tile + g];
    }
    auto& target = prepared[blockIdx.x].at[e / 32];
    target[0][e % 32] = {real(pair[0]), real(pair[1])};
    if constexpr (is_complex<T>) target[1][e % 32] = {imag(pair[0]), imag(pair[1])};
  }
}

// A lane's share of a tile: [h][q] is row 2 t + q of the matrix, in its column or part h.
struct Tile {
  double at[2][2];
};

// With no tensor cores the product is a loop, and thousands of those take nvcc many minutes.
#if __CUDA_ARCH__ < 800
#define EINFOLD_PRODUCT_INLINING __noinline__
#else
#define EINFOLD_PRODUCT_INLINING __forceinline__
#endif

__device__ EINFOLD_PRODUCT_INLINING Tile plus_product(Tile c, Tile a, double2 b) {
  warp_multiply_add({a.at[0][0], a.at[1][0], a.at[0][1], a.at[1][1]}, {b.x, b.y}, c.at[0][0],
                    c.at[0][1], c.at[1][0], c.at[1][1]);
  return c;
}

__device__ __forceinline__ void multiply_add(const Tile& a, double2 b, Tile& c) {
  c = plus_product(c, a, b);
}

// A warp's buffer in shared memory for one chunk of 64 rows, on its way into or out of the window.
template <class T>
struct Buffer {
  static constexpr int columns = 16 / parts<T>;
  alignas(16) T at[columns][full_band + (is_complex<T> ? 1 : 8)];  // padded for the banks

  // Stores some columns above the window at `row`, if `full`, and starts to load them below it.
  __device__ __forceinline__ void transfer(Operand<T> x, int first, int count, int row, bool full) {
    const int lane = threadIdx.x % 32;
    const int left = x.rows - row - lane;
#pragma unroll 1
    for (int c = first; c < min(first + count, x.columns); ++c) {
      T* column = &x(row + lane, c);
      T* kept = at[c % columns] + lane;
#pragma unroll
      for (int r = 0; r < full_band; r += 32) {
        if (full && r - full_band < left) column[r - full_band] = kept[r];
        if (r + 8 * window_tiles < left) {
          start_copy(kept + r, column + r + 8 * window_tiles, true);
        } else {
          kept[r] = T{};
        }
      }
    }
  }

  // Takes the window's top chunk, and gives it a new one at the bottom.
  __device__ __forceinline__ void advance(Tile (&window)[window_tiles]) {
    const int g = threadIdx.x % 32 / 4;
    const int t = threadIdx.x % 4;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < chunk_tiles; ++i) {
      Tile fresh;
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        if constexpr (is_complex<T>) {
          T& place = at[g][8 * i + 2 * t + k];
          fresh.at[0][k] = place.re;
          fresh.at[1][k] = place.im;
          place = narrow<T>({window[i].at[0][k], window[i].at[1][k]});
        } else {
          auto& place = reinterpret_cast<Vector<T, 2>&>(at[g + 8 * k][8 * i + 2 * t]);
          const Vector<T, 2> both = place;
          fresh.at[k][0] = both.at[0];
          fresh.at[k][1] = both.at[1];
          place = {narrow<T>(window[i].at[k][0]), narrow<T>(window[i].at[k][1])};
        }
      }
#pragma unroll
      for (int j = i; j < window_tiles; j += chunk_tiles) {
        window[j] = j + chunk_tiles < window_tiles ? window[j + chunk_tiles] : fresh;
      }
    }
    __syncwarp();
  }
};

template <class T>
__device__ __forceinline__ void reflect(const Fragments<T>& block, Tile* tiles) {
  const int lane = threadIdx.x % 32;
  // Two sums: for the real and imaginary parts of V, or else to halve the chain of products.
  Tile sums[2] = {};
#pragma unroll
  for (int i = span - 1; i >= 0; --i) {
#pragma unroll
    for (int part = 0; part < parts<T>; ++part) {
      multiply_add(tiles[i], block.at[i][part][lane], sums[is_complex<T> ? part : i % 2]);
    }
  }
  Tile w[2];  // V^H X, and that times i
#pragma unroll
  for (int q = 0; q < 2; ++q) {
    w[0].at[0][q] = sums[0].at[0][q] + (is_complex<T> ? -sums[1].at[1][q] : sums[1].at[0][q]);
    w[0].at[1][q] = sums[0].at[1][q] + (is_complex<T> ? sums[1].at[0][q] : sums[1].at[1][q]);
    w[1].at[0][q] = -w[0].at[1][q];
    w[1].at[1][q] = w[0].at[0][q];
  }
#pragma unroll
  for (int part = 0; part < parts<T>; ++part) {
#pragma unroll
    for (int i = span - 1; i >= 0; --i) {
      multiply_add(w[part], block.at[span + i][part][lane], tiles[i]);
    }
  }
}

// A stage has `group` blocks of reflectors, and the warps meet once for each. Two warps share a
// tensor core, so one starts its copies half a stage after the other.
template <class T>
__global__ __launch_bounds__(32 * most_warps) void slide(const Fragments<T>* prepared, int blocks,
                                                         int group, int top, Operand<T> x) {
  extern __shared__ Pair staging[];
  auto* staged = reinterpret_cast<Fragments<T>*>(staging);
  const auto stage = [&](int number) {
    const int count = number * group < blocks ? group * sizeof(Fragments<T>) / sizeof(double2) : 0;
    auto* target = reinterpret_cast<double2*>(staged + number % stages * group);
    const auto* source = reinterpret_cast<const double2*>(prepared + number * group);
#pragma unroll 1
    for (int e = threadIdx.x; e < count; e += blockDim.x) {
      start_copy(target + e, source + e, true);
    }
    end_copy_group();
  };
  for (int number = 0; number < stages - 1; ++number) stage(number);

  auto& buffer = reinterpret_cast<Buffer<T>*>(staged + stages * group)[threadIdx.x / 32];
  const int first_column = (blockIdx.x * blockDim.x + threadIdx.x) / 32 * Buffer<T>::columns;
  Tile window[window_tiles] = {};
  constexpr int each = Buffer<T>::columns / chunk_tiles;
  const int delay = threadIdx.x / 128 * (group / 2);
  int begun = 0;  // stages
  const Fragments<T>* block = staged;
  // The window starts above the matrix to fill, and ends below it to drain.
  for (int row = top - 8 * window_tiles; row < x.rows + full_band; row += full_band) {
    if (row >= top && row < x.rows) {
#pragma unroll
      for (int j = 0; j < depth; ++j, ++block) {
        if ((j & (group - 1)) == 0) {
          await_copy_groups(stages - 2);
          __syncthreads();
          block = staged + begun++ % stages * group;
        }
        if ((j & (group - 1)) == delay) {
          const int first = first_column + (j - delay) * each;
          if (j < chunk_tiles) buffer.transfer(x, first, group * each, row, row > top);
          stage(begun + stages - 2);
        }
        reflect(*block, window + depth - 1 - j);
      }
    } else {
      buffer.transfer(x, first_column, Buffer<T>::columns, row, row > top);
      end_copy_group();
      await_copy_groups(0);
    }
    buffer.advance(window);
  }
}

}  // namespace

cudaError_t unchase(const DenseCall& call, cudaStream_t stream) {
  // One warp takes as long to slide over the matrix as all the others do beside it.
  constexpr Index least_columns = 256;
  if (call.integers[0] != full_band || call.integers[2] != 0 ||
      call.operands[0].columns < least_columns) {
    return unchase_in_waves(call, stream);
  }
  return visit_floating(call.dtype(), [&]<class T>(T) {
    const Operand<T> reflectors(call.operands[1]);
    const Operand<T> x(call.operands[0]);
    constexpr int least_staged_bytes = stages * sizeof(Fragments<T>);
    static_assert(least_staged_bytes + sizeof(Buffer<T>) <= turing_shared_bytes);
    const int room = most_shared_bytes();
    int group = most_group;
    constexpr int buffer_bytes = most_warps * sizeof(Buffer<T>);
    while (group > 1 && group * least_staged_bytes + buffer_bytes > room) group /= 2;
    const int staged_bytes = group * least_staged_bytes;
    check(cudaFuncSetAttribute(slide<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, room),
          "cudaFuncSetAttribute");
    // A narrow matrix is spread over more multiprocessors, with one warp for each tensor core.
    const Index all_warps = ceil_div(x.columns, Buffer<T>::columns);
    const bool narrow = all_warps <= 4 * attribute(cudaDevAttrMultiProcessorCount);
    const int warps =
        std::min<int>(narrow ? 4 : most_warps, (room - staged_bytes) / sizeof(Buffer<T>));
    const auto grid = static_cast<unsigned>(ceil_div(all_warps, warps));
    const size_t bytes = staged_bytes + warps * sizeof(Buffer<T>);
    auto* prepared = static_cast<Fragments<T>*>(call.operands[2].data);
    for (int pass = (reflectors.columns - 1) / sweeps_per_pass; pass >= 0; --pass) {
      const int top = pass * sweeps_per_pass;
      const auto blocks = static_cast<int>(ceil_div(x.rows - top, full_band) * depth);
      prepare<<<blocks, 8 * span, 0, stream>>>(reflectors, top, prepared);
      slide<<<grid, 32 * warps, bytes, stream>>>(prepared, blocks, group, top, x);
    }
    return cudaGetLastError();
  });
}

}  // namespace einfold::gpu::eigh
