// The helpers of base/dense.h that touch each element once. All arithmetic is in double precision,
// which costs nothing beside the memory's time.
#include <algorithm>

#include "base/safe_range.h"
#include "gpu/dense.h"
#include "gpu/elements.cuh"

namespace einfold::gpu {
namespace {

using Number = Complex<double>;

constexpr int threads = 256;
constexpr Index most_blocks = 4096;

// A block takes a tile at a time. Each thread has this many of its columns, or of its rows if the
// matrix is only a few columns wide.
constexpr int per_thread = 4;

struct Sweep {
  DenseOperand c, a, b;
  Number alpha, beta;
  Part part;
  int tile_rows;  // a power of two
  Index row_tiles, tiles_per_member, members;
};

template <class T>
__device__ Number widen(T value) {
  return {value, 0};
}
template <class Real>
__device__ Number widen(Complex<Real> value) {
  return {value.re, value.im};
}

template <class T>
__device__ void put(T* target, Number value) {
  *target = static_cast<T>(value.re);
}
template <class Real>
__device__ void put(Complex<Real>* target, Number value) {
  *target = {static_cast<Real>(value.re), static_cast<Real>(value.im)};
}

template <class T>
__device__ T* place(const DenseOperand& operand, Index member, Index i, Index j) {
  return static_cast<T*>(operand.data) + member * operand.member_stride + i * operand.row_stride +
         j * operand.column_stride;
}

template <class T>
__device__ Number element(const DenseOperand& operand, Index member, Index i, Index j) {
  if constexpr (!std::is_floating_point_v<T>) {
    if (operand.dtype < DType::complex64) return element<decltype(T::re)>(operand, member, i, j);
  }
  const Number value = widen(*place<T>(operand, member, i, j));
  return {value.re, operand.conjugated ? -value.im : value.im};
}

template <class T>
__device__ Number times(Number x, Number y) {
  if constexpr (std::is_floating_point_v<T>) return {x.re * y.re, 0};
  return multiply_add(x, y, Number{});
}

// Calls visit(row, column) for this thread's elements of one tile.
template <class Visit>
__device__ void visit_tile(const Sweep& sweep, const DenseOperand& shape, Index tile,
                           const Visit& visit) {
  const int tile_columns = threads * per_thread / sweep.tile_rows;
  const Index top = tile % sweep.row_tiles * sweep.tile_rows;
  const Index left = tile / sweep.row_tiles * tile_columns;
  const int shift = __ffs(sweep.tile_rows) - 1;
#pragma unroll
  for (int step = 0; step < per_thread; ++step) {
    const int position = threadIdx.x + step * threads;
    const Index i = top + (position & (sweep.tile_rows - 1));
    const Index j = left + (position >> shift);
    const Part part = sweep.part;
    const bool inside = i > j   ? part != Part::upper && part != Part::above
                        : i < j ? part != Part::lower && part != Part::below
                                : part <= Part::upper;
    if (inside && i < shape.rows && j < shape.columns) visit(i, j);
  }
}

template <class T>
__global__ void __launch_bounds__(threads) combine(const __grid_constant__ Sweep sweep) {
  for (Index member = blockIdx.y; member < sweep.members; member += gridDim.y) {
    for (Index tile = blockIdx.x; tile < sweep.tiles_per_member; tile += gridDim.x) {
      visit_tile(sweep, sweep.c, tile, [&](Index i, Index j) {
        Number value = sweep.alpha;
        if (sweep.a.rows > 0) value = times<T>(value, element<T>(sweep.a, member, i, j));
        if (sweep.b.rows > 0) value = times<T>(value, element<T>(sweep.b, member, i, j));
        T* target = place<T>(sweep.c, member, i, j);
        if (sweep.beta.re != 0 || sweep.beta.im != 0) {
          value = add(value, times<T>(sweep.beta, widen(*target)));
        }
        put(target, value);
      });
    }
  }
}

template <class T>
__global__ void __launch_bounds__(threads) measure(const __grid_constant__ Sweep sweep) {
  __shared__ Number posted[threads];
  for (Index member = blockIdx.y; member < sweep.members; member += gridDim.y) {
    double largest = 0;
    double squares = 0;
    for (Index tile = blockIdx.x; tile < sweep.tiles_per_member; tile += gridDim.x) {
      visit_tile(sweep, sweep.a, tile, [&](Index i, Index j) {
        const Number value = widen(*place<T>(sweep.a, member, i, j));
        const double re = fabs(value.re * sweep.alpha.re);
        const double im = fabs(value.im * sweep.alpha.re);
        largest = fmax(largest, fmax(re, im));
        squares += re * re + im * im;
      });
    }
    for (unsigned half = threads / 2; half > 0; half /= 2) {
      if (threadIdx.x >= half && threadIdx.x < 2 * half) posted[threadIdx.x] = {largest, squares};
      __syncthreads();
      if (threadIdx.x >= half) continue;
      largest = fmax(largest, posted[threadIdx.x + half].re);
      squares += posted[threadIdx.x + half].im;
    }
    if (threadIdx.x != 0 || (largest == 0 && squares == 0)) continue;
    // Squares cannot cancel, so their sum is NaN only if an element is. Numbers that are not
    // negative have the order of their bits.
    double* sizes = place<double>(sweep.c, member, 0, 0);
    atomicMax(
        reinterpret_cast<unsigned long long*>(sizes),
        static_cast<unsigned long long>(__double_as_longlong(isnan(squares) ? HUGE_VAL : largest)));
    atomicAdd(sizes + 1, squares);
  }
}

// Where admit finds each row and column in `a`, and where it marks a member.
struct Admission {
  const int* rows;
  const int* columns;
  DenseOperand flaws;
  int mark;
};

template <class T>
__global__ void __launch_bounds__(threads)
    admit(const __grid_constant__ Sweep sweep, const __grid_constant__ Admission admission) {
  for (Index member = blockIdx.y; member < sweep.members; member += gridDim.y) {
    bool is_flawed = false;
    int largest = 0;
    for (Index tile = blockIdx.x; tile < sweep.tiles_per_member; tile += gridDim.x) {
      visit_tile(sweep, sweep.c, tile, [&](Index i, Index j) {
        const auto source = [&](const int* sources, Index count, Index at) -> Index {
          return sources == nullptr ? at : sources[member * count + at];
        };
        Number value = element<T>(sweep.a, member, source(admission.rows, sweep.c.rows, i),
                                  source(admission.columns, sweep.c.columns, j));
        if (admission.flaws.rows > 0 && !(isfinite(value.re) && isfinite(value.im))) {
          value.re = value.im = 0;
          is_flawed = true;
        }
        const double size = fmax(fabs(value.re), fabs(value.im));
        if (size > 0) largest = max(largest, __double2hiint(size) | exponent_only);
        put(place<T>(sweep.c, member, i, j), value);
      });
    }
    if (admission.flaws.rows == 0) continue;
    int* marks = place<int>(admission.flaws, member, 0, 0);
    if (is_flawed) atomicCAS(marks, 0, admission.mark);
    int* known = marks + (admission.mark == a_not_finite ? 1 : 2);
    if (largest > *static_cast<volatile int*>(known)) atomicMax(known, largest);
  }
}

// Each thread follows one line through all the exchanges, so none waits for another.
template <class Pivot>
__global__ void trace_pivots(int* sources, const Pivot* pivots, int count, Index members,
                             bool forwards) {
  const Index task = blockIdx.x * Index{blockDim.x} + threadIdx.x;
  if (task >= count * members) return;
  const Pivot* own = pivots + task / count * count;
  int at = static_cast<int>(task % count);
#pragma unroll 16
  for (int step = 0; step < count; ++step) {
    const int k = forwards ? step : count - 1 - step;
    // A pivot can be out of range only after an overflow, which the result will show.
    const int other = min(max(static_cast<int>(own[k]) - 1, 0), count - 1);
    at = at == k ? other : at == other ? k : at;
  }
  sources[task] = at;
}

template <class T>
__global__ void swap_rows(const DenseOperand a, const DenseOperand pivots, Index first,
                          Index members) {
  const Index task = blockIdx.x * Index{blockDim.x} + threadIdx.x;
  if (task >= a.columns * members) return;
  const Index member = task / a.columns;
  T* column = place<T>(a, member, 0, task % a.columns);
  for (Index i = first; i < pivots.rows; ++i) {
    const Index other = *place<Index>(pivots, member, i, 0) - 1;
    // A pivot can be out of range only after an overflow, which the result will show.
    if (other <= i || other >= a.rows) continue;
    const T kept = column[i * a.row_stride];
    column[i * a.row_stride] = column[other * a.row_stride];
    column[other * a.row_stride] = kept;
  }
}

__global__ void write_addresses(void** table, std::byte* first, Index step, Index count) {
  const Index i = blockIdx.x * Index{blockDim.x} + threadIdx.x;
  if (i < count) table[i] = first + i * step;
}

Sweep make_sweep(DenseCall call, size_t lead) {
  call = with_dense_rows(call, lead);
  const DenseOperand& shape = call.operands[lead];
  // A transposed operand needs square tiles to use all of what it fetches.
  const bool is_mixed = lead == 0 && call.operands[1].rows > 0 && call.operands[1].row_stride > 1;
  const Index wanted = std::min<Index>(shape.rows, is_mixed && shape.columns > 1 ? 32 : 1024);
  int tile_rows = 1;
  while (tile_rows < wanted) tile_rows *= 2;
  const Index row_tiles = ceil_div(shape.rows, tile_rows);
  return {call.operands[0],
          call.operands[1],
          call.operands[2],
          {call.alpha[0], call.alpha[1]},
          {call.beta[0], call.beta[1]},
          call.part,
          tile_rows,
          row_tiles,
          row_tiles * ceil_div(shape.columns, threads * per_thread / tile_rows),
          call.members};
}

// Enqueues what must come before the copy. Pivots and flaws are dense.
Admission prepare_admission(const DenseCall& call, const Sweep& sweep, cudaStream_t stream) {
  const bool is_first = call.integers[0] == 0;
  Admission admission{nullptr, nullptr, call.operands[2], is_first ? a_not_finite : b_not_finite};
  if (is_first && admission.flaws.rows > 0) {
    const size_t bytes = call.members * admission.flaws.rows * sizeof(int);
    check(cudaMemsetAsync(admission.flaws.data, 0, bytes, stream), "cudaMemsetAsync");
  }
  const DenseOperand& pivots = call.operands[3];
  if (pivots.rows == 0) return admission;
  auto* sources = static_cast<int*>(call.workspace);
  const auto trace = [&](const auto* first) {
    constexpr int few = 128;
    trace_pivots<<<ceil_div(pivots.rows * call.members, few), few, 0, stream>>>(
        sources, first, static_cast<int>(pivots.rows), call.members, call.right);
  };
  is_small_batch(call) ? trace(pivots.member<int>(0)) : trace(pivots.member<Index>(0));
  const DenseOperand& c = call.operands[0];
  const bool is_transposed = sweep.c.rows != c.rows || sweep.c.row_stride != c.row_stride;
  (call.right == is_transposed ? admission.rows : admission.columns) = sources;
  return admission;
}

}  // namespace

void** address_table(const DenseCall& call, size_t operand, size_t table, cudaStream_t stream) {
  void** addresses = static_cast<void**>(call.workspace) + table * call.members;
  const DenseOperand& matrix = call.operands[operand];
  write_addresses<<<ceil_div(call.members, threads), threads, 0, stream>>>(
      addresses, matrix.member<std::byte>(0), matrix.member_stride * size_of(matrix.dtype),
      call.members);
  check(cudaGetLastError(), "launching a kernel");
  return addresses;
}

void run_elementwise(const DenseCall& call, cudaStream_t stream) {
  const size_t lead = call.routine == Dense::measure ? 1 : 0;
  const cudaError_t status = visit_floating(call.operands[lead].dtype, [&]<class T>(T) {
    if (call.routine == Dense::swap_rows) {
      constexpr int few = 32;  // each thread only waits for memory, so they are spread out
      const DenseOperand& a = call.operands[0];
      swap_rows<T><<<ceil_div(a.columns * call.members, few), few, 0, stream>>>(
          a, call.operands[1], call.integers[0], call.members);
      return cudaGetLastError();
    }
    const Sweep sweep = make_sweep(call, lead);
    const Index across = std::min(sweep.tiles_per_member, most_blocks);
    const dim3 blocks(across, std::min(call.members, ceil_div(most_blocks, across)));
    if (call.routine == Dense::admit) {
      const Admission admission = prepare_admission(call, sweep, stream);
      admit<T><<<blocks, threads, 0, stream>>>(sweep, admission);
      return cudaGetLastError();
    }
    const auto kernel = lead == 0 ? combine<T> : measure<T>;
    kernel<<<blocks, threads, 0, stream>>>(sweep);
    return cudaGetLastError();
  });
  check(status, "launching a kernel");
}

}  // namespace einfold::gpu
