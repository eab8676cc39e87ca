// Where the recursions of the portable factorizations end: small triangles and narrow panels. One
// block of threads factors each member.
#include <bit>

#include "gpu/portable/access.cuh"

namespace einfold::gpu::portable {
namespace {

constexpr int columns_at_once = block_threads / small_order;
constexpr int most_panel_threads = 1024;

// A thread has one element of b. Each task is a run of groups of columns that share a triangle.
template <class T>
__global__ void __launch_bounds__(block_threads)
    apply_triangle(const Matrix t, bool unit_diagonal, bool inverts, const Matrix b,
                   Index task_columns, Index members) {
  using W = Wide<T>;
  __shared__ W triangle[small_order][small_order + 1];
  __shared__ W x[small_order][columns_at_once];
  const int order = static_cast<int>(t.rows);
  const bool along_rows = b.row_stride == 1 || b.row_stride == -1;
  const int thread = threadIdx.x;
  const int i = along_rows ? thread % small_order : thread / columns_at_once;
  const int own = along_rows ? thread / small_order : thread % columns_at_once;
  const Index runs = (b.columns + task_columns - 1) / task_columns;
  for (Index task = blockIdx.x; task < runs * members; task += gridDim.x) {
    const Elements<T> given(t, task / runs);
    const Elements<T> target(b, task / runs);
    for (int j = own; j <= i && i < order; j += columns_at_once) {
      triangle[i][j] = unit_diagonal && i == j ? W(1.0) : given(i, j);
    }
    __syncthreads();
    const Index begin = task % runs * task_columns;
    const Index end = min(begin + task_columns, b.columns);
    for (Index first = begin; first < end; first += columns_at_once) {
      const bool is_inside = i < order && first + own < end;
      W value = is_inside ? target(i, first + own) : W{};
      if (inverts) {
        for (int j = 0; j < order; ++j) {
          if (i == j) x[j][own] = value = unit_diagonal ? value : quotient(value, triangle[j][j]);
          __syncthreads();
          if (i > j && is_inside) value = fused(-triangle[i][j], x[j][own], value);
        }
      } else {
        x[i][own] = value;
        __syncthreads();
        value = W{};
        for (int j = 0; j <= i && is_inside; ++j) value = fused(triangle[i][j], x[j][own], value);
      }
      if (is_inside) target.set(i, first + own, value);
      __syncthreads();
    }
  }
}

// The first failure of a member stands.
__device__ void report(const Matrix& status, Index member, Index first, int failed_column) {
  std::int32_t& code = Elements<std::int32_t>(status, member).at(0, 0);
  if (first > 0 && code != 0) return;
  code = failed_column < 0 ? 0 : static_cast<std::int32_t>(first + failed_column + 1);
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    cholesky(const Matrix matrix, const Matrix status, Index first, Index members) {
  using W = Wide<T>;
  __shared__ W l[small_order][small_order + 1];
  const int order = static_cast<int>(matrix.rows);
  const int i = threadIdx.x % small_order;
  const int own = threadIdx.x / small_order;
  for (Index member = blockIdx.x; member < members; member += gridDim.x) {
    const Elements<T> a(matrix, member);
    for (int j = own; j <= i && i < order; j += columns_at_once) l[i][j] = a(i, j);
    __syncthreads();
    int failed = -1;
    // Shared memory keeps each column as it was before its division.
    for (int j = 0; j < order; ++j) {
      const double pivot = real(l[j][j]);
      if (!(pivot > 0) && failed < 0) failed = j;
      if (i >= j && i < order) {
        const double root = sqrt(pivot);
        const W entry = (1 / root) * l[i][j];
        if (own == 0) a.set(i, j, i == j ? W(root) : entry);
        for (int c = j + 1 + own; c <= i; c += columns_at_once) {
          l[i][c] = fused(-entry, (1 / root) * conj(l[c][j]), l[i][c]);
        }
      }
      __syncthreads();
    }
    if (threadIdx.x == 0) report(status, member, first, failed);
  }
}

struct Candidate {
  double size;
  Index row;
};

template <class T>
__global__ void __launch_bounds__(most_panel_threads)
    eliminate(const Matrix matrix, const Matrix status, const Matrix pivots, Index first,
              Index members) {
  using W = Wide<T>;
  __shared__ Candidate room[most_panel_threads];
  __shared__ W pivot_row[panel_width];
  const int width = static_cast<int>(matrix.columns);
  const int thread = threadIdx.x;
  for (Index member = blockIdx.x; member < members; member += gridDim.x) {
    const Elements<T> a(matrix, member);
    int failed = -1;
    for (int j = 0; j < width; ++j) {
      Candidate best{-1, j};
      for (Index i = j + thread; i < matrix.rows; i += blockDim.x) {
        const W value = a(i, j);
        const double size = fabs(real(value)) + fabs(imag(value));
        if (size > best.size) best = {size, i};
      }
      join_groups(best, blockDim.x, room, [](Candidate one, Candidate other) {
        const bool wins = other.size > one.size || (other.size == one.size && other.row < one.row);
        return wins ? other : one;
      });
      best = room[0];
      if (thread == 0) Elements<Index>(pivots, member).at(j, 0) = first + best.row + 1;
      if (thread < width) {
        const T chosen = a.at(best.row, thread);
        a.at(best.row, thread) = a.at(j, thread);
        a.at(j, thread) = chosen;
        pivot_row[thread] = widen(chosen);
      }
      __syncthreads();
      if (best.size == 0 && failed < 0) failed = j;
      for (Index i = j + 1 + thread; i < matrix.rows && best.size != 0; i += blockDim.x) {
        // All of a row's loads come before its stores, so that they wait for memory together.
        T row[panel_width];
#pragma unroll
        for (int c = 1; c < panel_width; ++c) {
          if (j + c < width) row[c] = a.at(i, j + c);
        }
        const W factor = quotient(a(i, j), pivot_row[j]);
        a.set(i, j, factor);
#pragma unroll
        for (int c = 1; c < panel_width; ++c) {
          if (j + c < width) a.set(i, j + c, fused(-factor, pivot_row[j + c], widen(row[c])));
        }
      }
      __syncthreads();
    }
    if (thread == 0) report(status, member, first, failed);
  }
}

// Each column from the current one on has a group of threads. One sum of the current column against
// all of them gives both its norm and their update.
template <class T>
__global__ void __launch_bounds__(most_panel_threads)
    reflect(const Matrix matrix, const Matrix tau, Index members) {
  using W = Wide<T>;
  constexpr int ways = 4;
  __shared__ W room[most_panel_threads];
  const int width = static_cast<int>(matrix.columns);
  const unsigned thread = threadIdx.x;
  for (Index member = blockIdx.x; member < members; member += gridDim.x) {
    const Elements<T> a(matrix, member);
    for (int j = 0; j < width; ++j) {
      unsigned lanes = blockDim.x;
      while (lanes * (width - j) > blockDim.x) lanes /= 2;
      const int lane = thread % lanes;
      const int c = j + thread / lanes;
      const Index end = c < width ? matrix.rows : 0;
      const W head = a(j, j);
      const W top = c < width ? a(j, c) : W{};
      W sum{};
#pragma unroll 4
      for (Index i = j + 1 + lane; i < end; i += lanes) sum = fused(conj(a(i, j)), a(i, c), sum);
      sum_groups(sum, lanes, room);
      const Reflector<W> h(head, real(room[0]));
      const W change = -conj(h.tau) * fused(conj(h.scale), room[thread - lane], top);
      if (lane == 0 && c < width) a.set(j, c, c == j ? W(h.beta) : top + change);
      for (Index i = j + 1 + lane; i < end && c > j; i += ways * lanes) {
        W values[ways];
#pragma unroll
        for (int way = 0; way < ways; ++way) {
          const Index row = i + way * lanes;
          if (row < end) values[way] = fused(a(row, j), h.scale * change, a(row, c));
        }
#pragma unroll
        for (int way = 0; way < ways; ++way) {
          if (i + way * lanes < end) a.set(i + way * lanes, c, values[way]);
        }
      }
      __syncthreads();
      for (Index i = j + 1 + thread; i < matrix.rows; i += blockDim.x) {
        a.set(i, j, a(i, j) * h.scale);
      }
      if (thread == 0) Elements<T>(tau, member).set(j, 0, h.tau);
    }
  }
}

unsigned panel_threads(Index elements) {
  return std::bit_ceil(static_cast<unsigned>(std::clamp<Index>(elements, 64, most_panel_threads)));
}

}  // namespace

void apply_small_triangle(const Batch& batch, const Matrix& t, bool unit_diagonal, bool inverts,
                          const Matrix& b) {
  constexpr Index busy_blocks = 2048;
  const Index columns = round_up(ceil_div(b.columns * batch.members, busy_blocks), columns_at_once);
  const unsigned blocks = grid_for(ceil_div(b.columns, columns) * batch.members);
  launch_as(b.dtype, [&]<class T>(T) {
    apply_triangle<T><<<blocks, block_threads, 0, batch.stream>>>(t, unit_diagonal, inverts, b,
                                                                  columns, batch.members);
  });
}

void small_cholesky(const Batch& batch, const Matrix& a, const Matrix& status, Index first) {
  launch_as(a.dtype, [&]<class T>(T) {
    cholesky<T><<<grid_for(batch.members), block_threads, 0, batch.stream>>>(a, status, first,
                                                                             batch.members);
  });
}

void panel_lu(const Batch& batch, const Matrix& a, const Matrix& status, const Matrix& pivots,
              Index first) {
  launch_as(a.dtype, [&]<class T>(T) {
    eliminate<T><<<grid_for(batch.members), panel_threads(a.rows), 0, batch.stream>>>(
        a, status, pivots, first, batch.members);
  });
}

void panel_qr(const Batch& batch, const Matrix& a, const Matrix& tau) {
  const unsigned threads = panel_threads(a.rows * a.columns / 8);
  launch_as(a.dtype, [&]<class T>(T) {
    reflect<T><<<grid_for(batch.members), threads, 0, batch.stream>>>(a, tau, batch.members);
  });
}

}  // namespace einfold::gpu::portable
