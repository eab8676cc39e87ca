// A product by boxes that cover runs of memory in all three tensors. Every type is summed in
// float64, on Hopper's tensor cores. An element is `Parts` numbers: one, or two if it is complex.
#include <cstring>

#include "gpu/early_launch.cuh"
#include "gpu/instructions.cuh"
#include "gpu/nvidia/box_moves.cuh"
#include "gpu/nvidia/boxed.h"

namespace einfold::gpu {
namespace {

constexpr int multiplying_threads = 32 * multiplying_warps;
constexpr int box_threads = moving_threads + multiplying_threads;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// A turn is one step of one box. The origins of this many turns are found ahead, half at a time.
constexpr int turns_ahead = 64;

struct Part {
  int a, b, c;  // places
  std::uint16_t first_row, first_column;
};

// The places in c of the rows and of the columns. Parts of 24 columns reach 16 past the last.
using LinePlaces = int[2][max_box_lines + 16];

template <int Rows, int Columns>
__device__ __forceinline__ void find_parts(const BoxedParams& params, Part* parts,
                                           LinePlaces& lines) {
  constexpr int rows = Rows * fragment_rows;
  constexpr int columns = Columns * fragment_columns;
  const auto& [a, b, c] = params.sides;
  const int thread = threadIdx.x - moving_threads;
  for (int i = thread; i < params.row_parts * rows; i += multiplying_threads)
    lines[0][i] = find_in_box(params, a, 1U << BoxAxis::row, i, 2).place;
  for (int i = thread; i < params.column_parts * columns; i += multiplying_threads)
    lines[1][i] = find_in_box(params, b, 1U << BoxAxis::column, i, 2).place;

  // The last threads have had the least to do.
  const int number = multiplying_threads - 1 - thread;
  if (number >= params.parts) return;
  const std::uint16_t row = number % params.row_parts * rows;
  const std::uint16_t column = number / params.row_parts % params.column_parts * columns;
  const int matrix = number / params.row_parts / params.column_parts;
  const int slice = matrix % params.slices;
  const int term = slice * params.depth;
  const auto batch_start = [&](int tensor) {
    return params.sides[tensor].start +
           find_in_box(params, a, 1U << BoxAxis::batch, matrix / params.slices, tensor).place;
  };
  parts[number] = {batch_start(0) + row * a.line_place + term * a.term_place,
                   batch_start(1) + column * b.line_place + term * b.term_place,
                   batch_start(2) + slice * c.bytes, row, column};
}

// With g = lane / 4 and t = lane % 4, a thread has A(g, t), A(g + 8, t) and B(t, g), and
// sums[2 h + j] is C(g + 8 h, 2 t + j).
__device__ __forceinline__ void multiply_fragments(double upper, double lower, double right,
                                                   double (&sums)[4]) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper), "d"(lower), "d"(right));
}

// One thread's sums of its warp's part.
template <class Real, int Parts, int Rows, int Columns>
class PartSums {
 public:
  __device__ __forceinline__ void add_step(const BoxedParams& params, const char* stage,
                                           const Part& part) {
    const auto read = [&](const BoxSide& side, int start, int line, int term) {
      const char* own = stage + start + g_ * side.line_place + t_ * side.term_place;
      return *reinterpret_cast<const Element*>(own + line * side.line_place +
                                               term * side.term_place);
    };
    const auto read_factors = [&](int term) {
      Factors factors;
      for (int i = 0; i < 2 * Rows; ++i) factors.a[i] = read(params.sides[0], part.a, 8 * i, term);
      for (int j = 0; j < Columns; ++j) factors.b[j] = read(params.sides[1], part.b, 8 * j, term);
      return factors;
    };
    // The next factors are on their way while the tensor cores multiply.
    Factors even = read_factors(0);
#pragma unroll 1
    for (int term = fragment_terms;; term += 2 * fragment_terms) {
      if (term == params.depth) return add_products(even);
      const Factors odd = read_factors(term);
      add_products(even);
      if (term + fragment_terms < params.depth) even = read_factors(term + fragment_terms);
      add_products(odd);
      if (term + fragment_terms == params.depth) return;
    }
  }

  // Writes the sums to shared memory, and starts again from zero.
  __device__ __forceinline__ void flush(char* shared, const Part& part, const LinePlaces& lines) {
    int rows[2 * Rows];
    int columns[2 * Columns];
    for (int i = 0; i < 2 * Rows; ++i) rows[i] = part.c + lines[0][part.first_row + 8 * i + g_];
    for (int j = 0; j < 2 * Columns; ++j)
      columns[j] = lines[1][part.first_column + j / 2 * 8 + 2 * t_ + j % 2];
#pragma unroll
    for (int j = 0; j < 2 * Columns; ++j) {
#pragma unroll
      for (int i = 0; i < 2 * Rows; ++i) {
        Element value;
        for (int x = 0; x < Parts; ++x) {
          double& sum = sums_[i / 2][j / 2][x][i % 2 * 2 + j % 2];
          value.at[x] = sum;
          sum = 0;
        }
        const int place = rows[i] + columns[j];
        if (place >= 0) *reinterpret_cast<Element*>(shared + place) = value;
      }
    }
  }

 private:
  using Element = Vector<Real, Parts>;

  struct Factors {
    Element a[2 * Rows], b[Columns];
  };

  __device__ __forceinline__ void add_products(const Factors& factors) {
    add_product<0, 0>(factors.a, factors.b);
    if constexpr (Parts == 2) {
      add_product<1, 0>(factors.a, factors.b);
      add_product<0, 1>(factors.a, factors.b);
      add_product<1, 1>(factors.a, factors.b);
    }
  }

  // Of the real (0) or imaginary (1) parts of the two factors.
  template <int X, int Y>
  __device__ __forceinline__ void add_product(const Element* left, const Element* right) {
#pragma unroll
    for (int j = 0; j < Columns; ++j) {
      const double factor = right[j].at[Y];
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        multiply_fragments(left[2 * i].at[X], left[2 * i + 1].at[X], X + Y == 2 ? -factor : factor,
                           sums_[i][j][X ^ Y]);
      }
    }
  }

  const int g_ = threadIdx.x % 32 / 4;
  const int t_ = threadIdx.x % 4;
  double sums_[Rows][Columns][Parts][4] = {};
};

// One block's turns. The two halves of the block meet before each, and once after the last.
struct Turns {
  int first_step, steps, count;

  __device__ explicit Turns(const BoxedParams& params)
      : first_step(blockIdx.y * params.shares.length),
        steps(min(params.shares.length, params.steps - first_step)),
        count(((params.boxes - 1 - blockIdx.x) / gridDim.x + 1) * steps) {}
};

// Unlike __syncthreads(), threads may come to this from different places.
__device__ __forceinline__ void meet() { asm volatile("bar.sync 0;" ::: "memory"); }

// From the start of one of c's buffers to that of the next.
__device__ __forceinline__ int next_buffer(const BoxedParams& params, int buffer) {
  return buffer == 0 ? (params.result_buffers - 1) * params.slices * params.sides[2].bytes : 0;
}

template <class Real, int Parts, int Rows, int Columns>
__device__ __forceinline__ void multiply_boxes(const BoxedParams& params, char* shared) {
  __shared__ __align__(16) Part parts[max_box_parts];
  __shared__ LinePlaces lines;
  find_parts<Rows, Columns>(params, parts, lines);
  // The terms that pad a box to whole fragments stay zero.
  for (int place = params.sides[0].start + (threadIdx.x - moving_threads) * vector_bytes;
       place < params.sides[2].start; place += multiplying_threads * vector_bytes) {
    *reinterpret_cast<uint4*>(shared + place) = {};
  }
  meet();

  const Turns turns(params);
  PartSums<Real, Parts, Rows, Columns> sums;
  for (int turn = 0, step = 0, stage = 0, buffer = 0; turn < turns.count; ++turn) {
    const bool complete = ++step == turns.steps;
    int number = (threadIdx.x - moving_threads) / 32;
    Part part = parts[number];
    meet();
#pragma unroll 1
    for (; number < params.parts; part = parts[(number += multiplying_warps) % max_box_parts]) {
      sums.add_step(params, shared + stage * params.stage_bytes, part);
      if (complete) sums.flush(shared + buffer, part, lines);
    }
    if (++stage == params.stages) stage = 0;
    if (complete) step = 0;
    if (complete) buffer = next_buffer(params, buffer);
  }
  meet();
}

// Adds up the slices of some of a box's results, and writes them to c.
template <class Real, int Parts>
__device__ __forceinline__ void store_rounds(const BoxedParams& params,
                                             const BoxMover<Real, Parts>& mover, const Spot& origin,
                                             const char* buffer, void* c, bool accumulate,
                                             int first_round, int rounds) {
  const auto store = [&](int slices, bool adds) {
    const auto move = [&]<class Unit>(Unit* target, int place, unsigned guard) {
      if ((guard & params.guard_mask) != 0) return;
      const auto slice = [&](int i) {
        return *reinterpret_cast<const Unit*>(buffer + place + i * params.sides[2].bytes);
      };
      Unit total = slice(0);
#pragma unroll 1
      for (int i = 1; i < slices + adds; ++i) {
        const Unit more = i < slices ? slice(i) : *target;
        for (int x = 0; x < sizeof(Unit) / sizeof(Real); ++x) total.at[x] += more.at[x];
      }
      *target = total;
    };
    mover.for_each(c, origin, 0, first_round, rounds, move);
  };
  if (params.slices == 1 && !accumulate) return store(1, false);  // compiles to a plain copy
  store(params.slices, accumulate);
}

template <class Real, int Parts>
__device__ __forceinline__ void move_boxes(const BoxedParams& params, Spot* tables,
                                           const Tensors<Vector<Real, Parts>>& tensors) {
  __shared__ Spot origins[turns_ahead][3];
  const Turns turns(params);
  const auto origin = [&](unsigned turn, int tensor) -> Spot& {
    return origins[turn % turns_ahead][tensor];
  };
  const auto find_origins = [&](unsigned first_turn, int count) {
    if (threadIdx.x >= 3 * count) return;
    const unsigned turn = first_turn + threadIdx.x / 3;
    origin(turn, threadIdx.x % 3) =
        find_origin(params, blockIdx.x + turn / turns.steps * gridDim.x,
                    turns.first_step + turn % turns.steps, threadIdx.x % 3);
  };
  find_origins(0, min(turns.count, turns_ahead));
  const BoxMover<Real, Parts> a(params, 0, tables), b(params, 1, tables), c(params, 2, tables);
  await_earlier_kernels();
  meet();

  const auto load = [&](const auto& mover, int tensor, const void* operand, int turn, int stage) {
    // A small operand is often in the stage already.
    const Spot now = origin(turn, tensor);
    const Spot before = origin(turn - params.stages, tensor);
    if (turn >= params.stages && now.offset == before.offset && now.guard == before.guard) return;
    const auto move = [&](const auto* source, int place, unsigned guard) {
      start_guarded_copy(place, source, guard < absent_guard, (guard & params.guard_mask) != 0);
    };
    const int base = __cvta_generic_to_shared(tables) + stage * params.stage_bytes;
    mover.for_each(operand, now, base, 0, params.sides[tensor].rounds, move);
  };

  // A complete box is stored in portions, over the turns until its buffer is written again.
  const int all_rounds = params.sides[2].rounds;
  const int portion = (all_rounds - 1) / max(turns.steps + params.result_buffers - 2, 1) + 1;
  Spot complete{};
  int stored = all_rounds;
  int buffer = next_buffer(params, 0);
  for (int turn = 1 - params.stages, step = 0, stage = 0; turn <= turns.count; ++turn) {
    if (turn >= 0) {
      await_copy_groups(params.stages - 2);
      meet();
    }
    constexpr int half = turns_ahead / 2;
    if (turn > half && turn % half == 1) find_origins(turn - 1 + half, half);
    if (const int ahead = turn + params.stages - 1; ahead < turns.count) {
      load(a, 0, tensors.a, ahead, stage);
      load(b, 1, tensors.b, ahead, stage);
    }
    end_copy_group();
    if (++stage == params.stages) stage = 0;
    if (stored < all_rounds) {
      const int rounds = turn == turns.count ? all_rounds : portion;
      store_rounds(params, c, complete, reinterpret_cast<char*>(tables) + buffer,
                   tensors.c + blockIdx.y * params.shares.stride, tensors.accumulate, stored,
                   rounds);
      stored += rounds;
    }
    if (turn < 0 || ++step < turns.steps) continue;
    complete = origin(turn, 2);
    buffer = next_buffer(params, buffer);
    step = stored = 0;
  }
}
#endif

template <class Real, int Parts, int Rows, int Columns>
__global__ void __launch_bounds__(box_threads, 1)
    boxed(const __grid_constant__ BoxedParams params, const Tensors<Vector<Real, Parts>> tensors) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ Spot tables[];
  // The threads that move give some of their registers to those that multiply.
  if (threadIdx.x < moving_threads) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 88;");
    move_boxes(params, tables, tensors);
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 168;");
    multiply_boxes<Real, Parts, Rows, Columns>(params, reinterpret_cast<char*>(tables));
  }
#endif
}

template <class Real, int Parts, int Shape = 0>
cudaError_t launch_shape(const BoxedParams& params, const einfold_kernel_args& args,
                         cudaStream_t stream) {
  if constexpr (Shape + 1 < part_shape_count(Parts == 2)) {
    if (params.shape != Shape) return launch_shape<Real, Parts, Shape + 1>(params, args, stream);
  }
  const auto kernel = boxed<Real, Parts, part_shapes[Shape].rows, part_shapes[Shape].columns>;
  int device = 0;
  int multiprocessors = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, max_box_shared_bytes);
  const dim3 blocks(params.shares.count > 1 ? params.boxes : min(params.boxes, multiprocessors),
                    params.shares.count);
  return launch_early<box_threads>(kernel, blocks, params.shared_bytes, stream, params,
                                   Tensors<Vector<Real, Parts>>(args));
}

}  // namespace

// The H20 and the H800 are Hopper too, with a small part of the float64 rate, and only their names
// tell. Asking takes milliseconds, so one GPU answers for all of the node's.
bool has_full_float64() {
  static const bool answer = [] {
    int device = 0;
    cudaDeviceProp properties{};
    cudaGetDevice(&device);
    cudaGetDeviceProperties(&properties, device);
    return std::strstr(properties.name, "H100") || std::strstr(properties.name, "H200");
  }();
  return answer;
}

cudaError_t launch(BoxedParams params, DType dtype, DType /*to*/, const einfold_kernel_args& args,
                   cudaStream_t stream) {
  const void* const addresses[] = {args.a, args.b, args.c};
  for (int tensor = 0; tensor < 3; ++tensor) {
    if (reinterpret_cast<std::uintptr_t>(addresses[tensor]) % vector_bytes != 0)
      params.sides[tensor].set_width(1);
  }
  switch (dtype) {
    case DType::float32: return launch_shape<float, 1>(params, args, stream);
    case DType::float64: return launch_shape<double, 1>(params, args, stream);
    case DType::complex64: return launch_shape<float, 2>(params, args, stream);
    case DType::complex128: return launch_shape<double, 2>(params, args, stream);
    default: return cudaErrorInvalidValue;
  }
}

}  // namespace einfold::gpu
