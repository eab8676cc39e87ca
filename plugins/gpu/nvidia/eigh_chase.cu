// Bulge chasing. A block runs one sweep down the band, two steps behind the sweep before it. A step
// holds a diagonal block and the block to its left in registers: a warp has 8 columns of each, and
// a lane has two rows.
#include <climits>

#include "gpu/nvidia/eigh_math.cuh"

namespace einfold::gpu::eigh {
namespace {

constexpr int warps = 8;
constexpr int per_warp = full_band / warps;

// Sweeps are taken in order by running blocks, so the one awaited is always under way. The limit,
// of about a minute, only turns a fault into an error.
__device__ bool await_steps(const int* finished, int steps) {
#pragma unroll 1
  for (int polls = 0; polls < 1 << 27; ++polls) {
    int seen;
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(finished) : "memory");
    if (seen >= steps) return true;
  }
  return false;
}

__device__ void announce_steps(int* finished, int steps) {
  asm volatile("st.release.gpu.global.s32 [%0], %1;" ::"l"(finished), "r"(steps) : "memory");
}

// The elements of a vector by rows that belong to this warp's columns.
template <class W>
__device__ __forceinline__ W at_column(const W (&vector)[2], int i) {
  const int column = threadIdx.x / 32 * per_warp + i;
  return from_lane(column < 32 ? vector[0] : vector[1], column % 32);
}

template <class W>
struct Exchange {
  W row_sums[2][warps][full_band];  // of each of the two blocks
  W extra[2][full_band];

  __device__ W total(int block, int row) const {
    W sum{};
#pragma unroll
    for (int warp = 0; warp < warps; ++warp) sum = sum + row_sums[block][warp][row];
    return sum;
  }
};

template <class W>
struct Householder {
  W tau{};
  W rows[2] = {};
  W columns[per_warp] = {};
};

// B = H^H B
template <class W>
__device__ __forceinline__ void reflect_columns(W (&b)[per_warp][2], const Householder<W>& h) {
  W parts[per_warp];
#pragma unroll
  for (int i = 0; i < per_warp; ++i) {
    parts[i] = fused(conj(h.rows[0]), b[i][0], conj(h.rows[1]) * b[i][1]);
  }
  const W changes = -conj(h.tau) * warp_sums(parts);
#pragma unroll
  for (int i = 0; i < per_warp; ++i) {
    const W change = from_lane(changes, 32 / per_warp * i);
    for (int r = 0; r < 2; ++r) b[i][r] = fused(h.rows[r], change, b[i][r]);
  }
}

// B = H^H B G, where G is given in `h`, and H, which replaces it, clears the first column.
template <class W>
__device__ __forceinline__ void move_bulge(W (&b)[per_warp][2], Householder<W>& h,
                                           Exchange<W>& exchange) {
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    W sum{};
#pragma unroll
    for (int i = 0; i < per_warp; ++i) sum = fused(b[i][r], h.columns[i], sum);
    exchange.row_sums[0][warp][lane + 32 * r] = sum;
    if (warp == 0) exchange.extra[0][lane + 32 * r] = b[0][r];
  }
  __syncthreads();
  W first[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const W change = -h.tau * exchange.total(0, lane + 32 * r);
    first[r] = exchange.extra[0][lane + 32 * r] + change;
#pragma unroll
    for (int i = 0; i < per_warp; ++i) b[i][r] = fused(change, conj(h.columns[i]), b[i][r]);
  }
  const double tail = warp_sum((lane == 0 ? 0 : squared(first[0])) + squared(first[1]));
  const Reflector<W> next(from_lane(first[0], 0), tail);
  h.tau = next.tau;
  h.rows[0] = lane == 0 ? W{1} : first[0] * next.scale;
  h.rows[1] = first[1] * next.scale;
#pragma unroll
  for (int i = 0; i < per_warp; ++i) h.columns[i] = at_column(h.rows, i);
  reflect_columns(b, h);
  if (warp == 0) {
    b[0][0] = W{lane == 0 ? next.beta : 0};
    b[0][1] = W{};
  }
}

// D = H^H D H = D - v w^H - w v^H, on the lower triangle. The rest of `d` comes as zeros.
template <class W>
__device__ __forceinline__ void reflect_diagonal(W (&d)[per_warp][2], const Householder<W>& h,
                                                 Exchange<W>& exchange) {
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  W mirrored[per_warp] = {};
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    W sum{};
#pragma unroll
    for (int i = 0; i < per_warp; ++i) {
      const bool diagonal = lane + 32 * r == warp * per_warp + i;
      if (diagonal) d[i][r] = W{real(d[i][r])};
      sum = fused(d[i][r], h.columns[i], sum);
      if (!diagonal) mirrored[i] = fused(conj(d[i][r]), h.rows[r], mirrored[i]);
    }
    exchange.row_sums[1][warp][lane + 32 * r] = sum;
  }
  const W sum = warp_sums(mirrored);
  if (lane % (32 / per_warp) == 0) exchange.extra[1][threadIdx.x / (32 / per_warp)] = sum;
  __syncthreads();
  W w[2];
  for (int r = 0; r < 2; ++r) {
    w[r] = exchange.total(1, lane + 32 * r) + exchange.extra[1][lane + 32 * r];
  }
  const double form = warp_sum(real(conj(h.rows[0]) * w[0] + conj(h.rows[1]) * w[1]));
  for (int r = 0; r < 2; ++r) w[r] = (form * squared(h.tau) / 2) * h.rows[r] - h.tau * w[r];
#pragma unroll
  for (int i = 0; i < per_warp; ++i) {
    const W mine = conj(at_column(w, i));
    for (int r = 0; r < 2; ++r) {
      d[i][r] = fused(h.rows[r], mine, fused(w[r], conj(h.columns[i]), d[i][r]));
    }
  }
}

// D = H^H D G, where H is given in `h`, and G, which replaces its tau and columns, clears the first
// row. The rows' sums against that row's tail come before its scale is known, and give its norm.
template <class W>
__device__ __forceinline__ void reflect_square(W (&d)[per_warp][2], Householder<W>& h,
                                               Exchange<W>& exchange) {
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  reflect_columns(d, h);
#pragma unroll
  for (int i = 0; i < per_warp; ++i) h.columns[i] = conj(from_lane(d[i][0], 0));
  if (warp == 0) h.columns[0] = W{};
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    W sum{};
#pragma unroll
    for (int i = 0; i < per_warp; ++i) sum = fused(d[i][r], h.columns[i], sum);
    exchange.row_sums[1][warp][lane + 32 * r] = sum;
    if (warp == 0) exchange.extra[1][lane + 32 * r] = d[0][r];
  }
  __syncthreads();
  const W sums[2] = {exchange.total(1, lane), exchange.total(1, lane + 32)};
  const Reflector<W> next(conj(exchange.extra[1][0]), from_lane(real(sums[0]), 0));
  h.tau = next.tau;
#pragma unroll
  for (int i = 0; i < per_warp; ++i) h.columns[i] = h.columns[i] * next.scale;
  if (warp == 0) h.columns[0] = W{1};
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const W change = -h.tau * fused(sums[r], next.scale, exchange.extra[1][lane + 32 * r]);
#pragma unroll
    for (int i = 0; i < per_warp; ++i) d[i][r] = fused(change, conj(h.columns[i]), d[i][r]);
  }
  if (lane != 0) return;
#pragma unroll
  for (int i = 0; i < per_warp; ++i) d[i][0] = W{warp == 0 && i == 0 ? next.beta : 0};
}

// progress[0] deals the sweeps, and progress[1 + s] counts the finished steps of sweep s.
template <class T, bool Hermitian>
__global__ __launch_bounds__(32 * warps,
                             is_complex<T> ? 1 : 2) void sweep(Operand<T> band,
                                                               Operand<T> reflectors,
                                                               Operand<T> right_reflectors,
                                                               int sweeps, int* progress) {
  using W = Wide<T>;
  __shared__ Exchange<W> exchange;
  __shared__ int dealt;
  const int lane = threadIdx.x % 32;
  const int own = threadIdx.x / 32 * per_warp;
  const int width = band.rows / 2;
  const int stride = static_cast<int>(band.leading) - 1;  // along a row of the matrix
  int* finished = progress + 1;
  for (;;) {
    if (threadIdx.x == 0) dealt = atomicAdd(progress, 1);
    __syncthreads();
    const int s = dealt;
    if (s >= sweeps) return;
    Householder<W> h;
    for (int step = 0, first = s + 1; first < band.columns; ++step, first += width) {
      const bool waits = threadIdx.x == 0 && s > 0;
      const bool is_stuck = __syncthreads_or(waits && !await_steps(finished + s - 1, step + 2));
      const int rows = min(width, band.columns - first);
      const int left_columns = step == 0 ? 1 : width;
      T* left = &band(left_columns, first - left_columns) + lane + own * stride;
      T* diagonal = &band(0, first) + lane + own * stride;
      const auto in_left = [&](int i, int r) {
        return lane + 32 * r < rows && own + i < left_columns;
      };
      const auto in_diagonal = [&](int i, int r) {
        return lane + 32 * r < rows && own + i <= (Hermitian ? lane + 32 * r : rows - 1);
      };
      const auto for_each = [](const auto& body) {
#pragma unroll
        for (int e = 0; e < 2 * per_warp; ++e) body(e / 2, e % 2);
      };
      // Every thread loads something, and widens only then, so that all its loads overlap.
      T stored[2][per_warp][2];
      for_each([&](int i, int r) {
        stored[0][i][r] = load_fresh(in_left(i, r) ? left + i * stride + 32 * r : band.data);
      });
      for_each([&](int i, int r) {
        stored[1][i][r] =
            load_fresh(in_diagonal(i, r) ? diagonal + i * stride + 32 * r : band.data);
      });
      if (is_stuck) __trap();
      W b[per_warp][2];
      W d[per_warp][2];
      for_each([&](int i, int r) { b[i][r] = widen(in_left(i, r) ? stored[0][i][r] : T{}); });
      move_bulge(b, h, exchange);
      for_each([&](int i, int r) {
        if (in_left(i, r)) left[i * stride + 32 * r] = narrow<T>(b[i][r]);
      });
      if (reflectors.rows > 0 && own == 0) {
        if (lane < rows) reflectors(first + lane, s) = narrow<T>(lane == 0 ? h.tau : h.rows[0]);
        if (lane + 32 < rows) reflectors(first + lane + 32, s) = narrow<T>(h.rows[1]);
      }
      for_each([&](int i, int r) { d[i][r] = widen(in_diagonal(i, r) ? stored[1][i][r] : T{}); });
      if constexpr (Hermitian) {
        reflect_diagonal(d, h, exchange);
      } else {
        reflect_square(d, h, exchange);
        W element = own == 0 ? h.tau : h.columns[0];
#pragma unroll
        for (int i = 1; i < per_warp; ++i) element = lane == i ? h.columns[i] : element;
        if (right_reflectors.rows > 0 && lane < per_warp && own + lane < rows) {
          right_reflectors(first + own + lane, s) = narrow<T>(element);
        }
      }
      for_each([&](int i, int r) {
        if (in_diagonal(i, r)) diagonal[i * stride + 32 * r] = narrow<T>(d[i][r]);
      });
      __syncthreads();
      // By another warp than the one that waits, so that the two overlap.
      if (threadIdx.x == 32) {
        announce_steps(finished + s, first + width < band.columns ? step + 1 : INT_MAX);
      }
    }
    __syncthreads();
  }
}

}  // namespace

cudaError_t chase(const DenseCall& call, cudaStream_t stream) {
  check(cudaMemsetAsync(call.operands[2].data, 0, chase_workspace(call.integers[0]), stream),
        "cudaMemsetAsync");
  return visit_floating(call.dtype(), [&]<class T>(T) {
    const Index in_flight = call.operands[0].columns / call.operands[0].rows + 2;
    const Index resident = attribute(cudaDevAttrMultiProcessorCount) * (is_complex<T> ? 1 : 2);
    const auto blocks = static_cast<unsigned>(std::min({call.integers[0], in_flight, resident}));
    const auto kernel = is_bidiagonal_chase(call) ? sweep<T, false> : sweep<T, true>;
    kernel<<<blocks, 32 * warps, 0, stream>>>(
        Operand<T>(call.operands[0]), Operand<T>(call.operands[1]), Operand<T>(call.operands[3]),
        static_cast<int>(call.integers[0]), static_cast<int*>(call.operands[2].data));
    return cudaGetLastError();
  });
}

}  // namespace einfold::gpu::eigh
