// A matrix product that permutes while it loads and stores: tiles are gathered through tables of
// offsets into shared memory, and results go from registers straight to their places.
#include <algorithm>

#include "device/gpu/card.h"
#include "gpu/early_launch.cuh"
#include "gpu/indexing.cuh"
#include "gpu/tile_product.cuh"
#include "gpu/vendor.h"
#ifdef EINFOLD_NVIDIA
#include "gpu/nvidia/short_product.cuh"
#endif

namespace einfold::gpu {
namespace {

constexpr int lines_at_once = block_threads / tile_depth;

// In single precision a long sum joins c in stretches, so that its total does not swallow the
// terms.
constexpr unsigned stretch_terms = 128 * tile_depth;

template <class T>
constexpr bool is_single = std::is_same_v<T, float> || std::is_same_v<T, Complex<float>>;

// For the rows or the columns of one tile.
template <int Size>
struct SideTable {
  std::int64_t sources[Size];  // in the order of loading, which is y fastest
  std::int64_t targets[Size];  // in the order of the product, which is x fastest
  std::uint16_t places[Size];  // in shared memory, in the order of loading

  template <bool IsRows, class Product>
  __device__ __forceinline__ void fill(const Digits& digits, const TiledSide& side, unsigned tile,
                                       int line) {
    const Plane& plane = side.plane;
    if (line >= Size) return;
    const unsigned x = tile % plane.x_tiles * plane.x_tile + line / plane.y_tile;
    const unsigned y = tile / plane.x_tiles * plane.y_tile + line % plane.y_tile;
    constexpr int lanes = IsRows ? 8 : 4;
    const int number = side.in_fours
                           ? line / (4 * lanes) * (4 * lanes) + line % 4 * lanes + line / 4 % lanes
                           : line / plane.y_tile + line % plane.y_tile * plane.x_tile;
    // A line past the end repeats the first one, and is not written.
    const Offsets at = locate(digits, plane.x, x < plane.x.volume ? x : 0) +
                       locate(digits, plane.y, y < plane.y.volume ? y : 0);
    sources[line] = IsRows ? at.a : at.b;
    targets[number] = x < plane.x.volume && y < plane.y.volume ? at.c : outside;
    places[line] = IsRows ? Product::row_place(number) : Product::column_place(number);
  }
};

// A thread loads one term of every sixteenth line, or group of four lines.
template <class T, int Size, bool ForNvidia>
struct Loader {
  const SideTable<Size>& table;
  unsigned term, first_line;
  bool vectors;

  __device__ Loader(const SideTable<Size>& lines, const TiledSide& side)
      : table(lines),
        term((threadIdx.x >> side.run_log2) % tile_depth),
        first_line((threadIdx.x & ((1U << side.run_log2) - 1)) +
                   ((threadIdx.x >> side.run_log2) / tile_depth << side.run_log2)),
        vectors(side.vector_loads) {}

  __device__ __forceinline__ void load(T* line_of_term, const T* source, bool wanted) const {
    if constexpr (std::is_same_v<T, float>) {
      if (vectors) return load_by<4>(line_of_term, source, wanted);
    }
    load_by<1>(line_of_term, source, wanted);
  }

  template <int Width>
  __device__ __forceinline__ void load_by(T* line_of_term, const T* source, bool wanted) const {
    constexpr unsigned groups = Size / Width;
    constexpr int count = blocks_for(groups, lines_at_once);
    constexpr bool even = groups % lines_at_once == 0;
    std::int64_t offsets[count];
    unsigned places[count];
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const unsigned group = first_line + i * lines_at_once;
      offsets[i] = table.sources[Width * (even ? group : min(group, groups - 1))];
      places[i] = table.places[Width * (even ? group : min(group, groups - 1))];
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (!even && first_line + i * lines_at_once >= groups) break;
      start_copy<ForNvidia>(reinterpret_cast<Vector<T, Width>*>(line_of_term + places[i]),
                            reinterpret_cast<const Vector<T, Width>*>(source + offsets[i]), wanted);
    }
  }
};

#ifdef EINFOLD_NVIDIA
// Short floats wait in registers while the stage before them is multiplied.
template <int Size>
struct Loader<Short, Size, true> : Loader<std::uint16_t, Size, true> {
  using Loader<std::uint16_t, Size, true>::Loader;

  static constexpr int count = blocks_for(Size, lines_at_once);
  unsigned held[count];
  unsigned mask = 0;  // clears a term past the end

  __device__ __forceinline__ unsigned line(int i) const {
    const unsigned number = this->first_line + i * lines_at_once;
    return Size % lines_at_once == 0 ? number : min(number, Size - 1U);
  }

  __device__ __forceinline__ void load(Short* /*line_of_term*/, const Short* source, bool wanted) {
    mask = wanted ? 0xFFFFU : 0;
#pragma unroll
    for (int i = 0; i < count; ++i) held[i] = start_load(source + this->table.sources[line(i)]);
  }

  __device__ __forceinline__ void finish(Short* line_of_term) const {
    unsigned places[count];
#pragma unroll
    for (int i = 0; i < count; ++i) places[i] = this->table.places[line(i)];
#pragma unroll
    for (int i = 0; i < count; ++i) line_of_term[places[i]].bits = held[i] & mask;
  }
};
#endif

template <bool Accumulate, int Width, class Product, class T, class Out, int Rows, int Columns>
__device__ __forceinline__ void store(const Product& product, const SumOf<T> (&sums)[Rows][Columns],
                                      const Tensors<T, Out>& tensors, Out* c,
                                      const std::int64_t* row_offsets,
                                      const std::int64_t* column_offsets) {
  std::int64_t rows[Rows / Width];
#pragma unroll
  for (int i = 0; i < Rows; i += Width) rows[i / Width] = row_offsets[product.first_row + 8 * i];
#pragma unroll
  for (int j = 0; j < Columns; ++j) {
    const std::int64_t column = column_offsets[product.first_column + 4 * j];
    if (column == outside) continue;
#pragma unroll
    for (int i = 0; i < Rows; i += Width) {
      if (rows[i / Width] == outside) continue;
      auto* target = reinterpret_cast<Vector<Out, Width>*>(c + column + rows[i / Width]);
      Vector<Out, Width> values{};
      if constexpr (Accumulate) values = *target;
#pragma unroll
      for (int l = 0; l < Width; ++l) {
        values.at[l] = tensors.updated(values.at[l], sums[i + l][j], Accumulate);
      }
      *target = values;
    }
  }
}

template <class T, class Out, int RowWarps, int Rows, int Columns, bool ForNvidia>
__global__ void __launch_bounds__(block_threads, Rows* Columns * sizeof(SumOf<T>) <= 128 ? 3 : 2)
    tiled(const __grid_constant__ TiledParams params, const Tensors<T, Out> tensors) {
  constexpr bool is_short = std::is_same_v<T, Short>;
  using Product = TileProduct<T, RowWarps, Rows, Columns, ForNvidia>;
  __shared__ SideTable<Product::rows> rows;
  __shared__ SideTable<Product::columns> columns;
  extern __shared__ Vector<std::int64_t, 2> shared[];

  if (params.only_if_flagged) {
    await_earlier_kernels();
    if (*tensors.flag == 0) return;
  }

  // The side with fewer tiles runs fastest, so that blocks which share a tile run together.
  const unsigned tiles = params.rows.plane.tiles * params.columns.plane.tiles;
  const unsigned tile = blockIdx.x % tiles;
  const bool rows_fastest = params.rows.plane.tiles < params.columns.plane.tiles;
  const unsigned fast_tiles = rows_fastest ? params.rows.plane.tiles : params.columns.plane.tiles;
  const unsigned fast = tile % fast_tiles;
  const unsigned slow = tile / fast_tiles;
  rows.template fill<true, Product>(params.digits, params.rows, rows_fastest ? fast : slow,
                                    threadIdx.x);
  columns.template fill<false, Product>(params.digits, params.columns, rows_fastest ? slow : fast,
                                        block_threads - 1 - threadIdx.x);
  const Offsets batch = locate(params.digits, params.batch, blockIdx.x / tiles);
  await_earlier_kernels();
  __syncthreads();

  unsigned begin = blockIdx.y * params.shares.length;
  const unsigned end = min(begin + params.shares.length, params.terms.volume);
  Loader<T, Product::rows, ForNvidia> a(rows, params.rows);
  Loader<T, Product::columns, ForNvidia> b(columns, params.columns);
  const auto a_stage = [&](unsigned stage) {
    return reinterpret_cast<T*>(shared) + stage * Product::stage_elements;
  };
  const auto b_stage = [&](unsigned stage) {
    return a_stage(stage) + tile_depth * Product::a_line;
  };
  const auto load = [&](unsigned stage, unsigned first) {
    if (first < end) {
      const Offsets in_a = locate(params.digits, params.terms, min(first + a.term, end - 1));
      const Offsets in_b = locate(params.digits, params.terms, min(first + b.term, end - 1));
      a.load(a_stage(stage) + a.term * Product::a_line, tensors.a + batch.a + in_a.a,
             first + a.term < end);
      b.load(b_stage(stage) + b.term * Product::b_line, tensors.b + batch.b + in_b.b,
             first + b.term < end);
    }
    end_copy_group();
  };

#pragma unroll 1
  for (unsigned stage = 0; stage < (is_short ? 1 : params.stages); ++stage)
    load(stage, begin + stage * tile_depth);
  unsigned stage = 0;
  bool accumulate = tensors.accumulate;
#pragma unroll 1
  do {
    Product product;
    const unsigned stretch_end = is_single<Out> ? min(begin + stretch_terms, end) : end;
#pragma unroll 1
    for (; begin < stretch_end; begin += tile_depth) {
      if constexpr (is_short) {
        a.finish(a_stage(stage) + a.term * Product::a_line);
        b.finish(b_stage(stage) + b.term * Product::b_line);
        load(stage, begin + tile_depth);
        __syncthreads();
        product.add_stage(a_stage(stage), b_stage(stage), tensors.is_bfloat);
      } else {
        await_copy_groups(params.stages - 1);
        __syncthreads();
        product.add_stage(a_stage(stage), b_stage(stage), end - begin);
        const unsigned next = begin + params.stages * tile_depth;
        if (next < end) __syncthreads();
        load(stage, next);
      }
      stage = stage + 1 == params.stages ? 0 : stage + 1;
    }

    Out* c = tensors.c + batch.c + blockIdx.y * params.shares.stride;
    constexpr int float_vector = std::is_same_v<SumOf<T>, float> ? 4 : 1;
    if (accumulate && float_vector > 1 && params.vector_stores) {
      store<true, float_vector>(product, product.sums, tensors, c, rows.targets, columns.targets);
    } else if (accumulate) {
      store<true, 1>(product, product.sums, tensors, c, rows.targets, columns.targets);
    } else if (float_vector > 1 && params.vector_stores) {
      store<false, float_vector>(product, product.sums, tensors, c, rows.targets, columns.targets);
    } else {
      store<false, 1>(product, product.sums, tensors, c, rows.targets, columns.targets);
    }
    accumulate = true;
  } while (is_single<Out> && begin < end);
}

template <class T>
constexpr TileFamily family = std::is_same_v<T, float>            ? TileFamily::float32
                              : std::is_same_v<T, double>         ? TileFamily::float64
                              : std::is_same_v<T, Complex<float>> ? TileFamily::complex64
                                                                  : TileFamily::other;

template <bool ForNvidia, int Number, class T, class Out>
cudaError_t launch_shape(const TiledParams& params, const Tensors<T, Out>& tensors,
                         cudaStream_t stream) {
  if constexpr (Number + 1 < shapes_per_family) {
    if (params.shape != Number) return launch_shape<ForNvidia, Number + 1>(params, tensors, stream);
  }
  constexpr TileShape shape = tile_shapes[static_cast<int>(family<SumOf<T>>)][Number];
  using Product =
      TileProduct<T, shape.row_warps, shape.thread_rows, shape.thread_columns, ForNvidia>;
  const auto kernel =
      tiled<T, Out, shape.row_warps, shape.thread_rows, shape.thread_columns, ForNvidia>;
  constexpr int stage_bytes = Product::stage_elements * sizeof(T);

  TiledParams fitted = params;
  const auto aligned = [](const void* tensor) {
    return reinterpret_cast<std::uintptr_t>(tensor) % 16 == 0;
  };
  fitted.rows.vector_loads &= aligned(tensors.a);
  fitted.columns.vector_loads &= aligned(tensors.b);
  fitted.vector_stores &= aligned(tensors.c);

#ifdef EINFOLD_NVIDIA
  // Older GPUs have room for fewer stages. The limit is set for each device, and to the same value
  // by every thread.
  constexpr int table_bytes = 8 * 1024;
  static_assert(sizeof(SideTable<Product::rows>) + sizeof(SideTable<Product::columns>) <=
                table_bytes);
  static_assert(stage_bytes + table_bytes <= turing_shared_bytes);
  if (params.stages * stage_bytes + table_bytes > 48 * 1024) {
    const int limit = most_shared_bytes();
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit - table_bytes);
    fitted.stages = std::min<unsigned>(params.stages, (limit - table_bytes) / stage_bytes);
  }
#endif
  const dim3 blocks(params.rows.plane.tiles * params.columns.plane.tiles * params.batch.volume,
                    params.shares.count);
  return launch_early(kernel, blocks, fitted.stages * stage_bytes, stream, fitted, tensors);
}

}  // namespace

cudaError_t launch(const TiledParams& params, DType from, [[maybe_unused]] DType to,
                   const einfold_kernel_args& args, cudaStream_t stream) {
#ifdef EINFOLD_NVIDIA
  if (is_short_type(from)) {
    return visit_short(from, to, args, [&](const auto& tensors) {
      return launch_shape<true, 0>(params, tensors, stream);
    });
  }
#endif
  return visit_arithmetic(from, [&]<class T>(T) {
#ifdef EINFOLD_NVIDIA
    if constexpr (sizeof(T) >= 4) {
      if (!params.portable) return launch_shape<true, 0>(params, Tensors<T>(args), stream);
    }
#endif
    return launch_shape<false, portable_shape>(params, Tensors<T>(args), stream);
  });
}

}  // namespace einfold::gpu
