// Bulge chasing, and its reflectors. A sweep keeps two steps behind the one before it, and each
// launch takes all the sweeps in flight one step further.
#include "base/eigh_sizes.h"
#include "gpu/portable/access.cuh"

namespace einfold::gpu::portable {
namespace {

// These threads share one row or column of a block of the band.
constexpr int lanes = block_threads / full_band;

// Each step finishes the last reflector on the block left of the diagonal, which fills it. A new
// one clears that block's first column. `carried` has each sweep's last one, with tau for its 1.
template <class T>
__global__ void __launch_bounds__(block_threads)
    advance(Operand<T> band, Operand<T> reflectors, Operand<T> right_reflectors, bool is_bidiagonal,
            int first_sweep, int time, Wide<T>* carried, int slots) {
  using W = Wide<T>;
  __shared__ W room[block_threads];
  __shared__ W v[full_band];
  __shared__ W w[full_band];
  const int thread = threadIdx.x;
  const int line = thread / lanes;
  const int lane = thread % lanes;
  const int width = band.rows / 2;
  const int sweep = first_sweep + blockIdx.x;
  const int step = time - 2 * sweep;
  const int first = sweep + 1 + step * width;
  const int rows = min(width, band.columns - first);
  const int columns = step == 0 ? 1 : width;
  W* const kept = carried + sweep % slots * width;
  const auto left = [&](int i, int j) -> T& { return band(columns + i - j, first - columns + j); };
  const auto square = [&](int i, int j) -> T& { return band(i - j, first + j); };
  const auto summed = [&](W part, int group) {
    sum_groups(part, group, room);
    const W sum = room[thread / group * group];
    __syncthreads();
    return sum;
  };
  const auto line_sum = [&](int count, const auto& term) {
    W part{};
#pragma unroll 4
    for (int i = lane; i < count; i += lanes) part = part + term(i);
    return summed(part, lanes);
  };
  const auto add_to = [](T& element, W change) { element = narrow<T>(widen(element) + change); };

  // Each of these works on a block's rows or columns from `begin` to `end`.
  const auto reflect_rows = [&](const auto& block, int begin, int end, int length) {
    const auto old = [&](int j) { return j == 0 ? W(1.0) : kept[j]; };
    const int count = line >= begin && line < end ? length : 0;
    const W change =
        -kept[0] * line_sum(count, [&](int j) { return widen(block(line, j)) * old(j); });
    for (int j = lane; j < count; j += lanes) add_to(block(line, j), change * conj(old(j)));
    __syncthreads();
  };
  const auto reflect_columns = [&](const auto& block, int begin, int end, W tau) {
    const int count = line >= begin && line < end ? rows : 0;
    const W change =
        -conj(tau) * line_sum(count, [&](int i) { return conj(v[i]) * widen(block(i, line)); });
    for (int i = lane; i < count; i += lanes) add_to(block(i, line), v[i] * change);
  };

  // Clears a line past its head by a new reflector, and returns that one's tau.
  const auto clear = [&](const auto& element, bool conjugates, Operand<T> stored) {
    const auto value = [&](int i) {
      return conjugates ? conj(widen(element(i))) : widen(element(i));
    };
    const W head = value(0);
    const W own = thread > 0 && thread < rows ? value(thread) : W{};
    const Reflector<W> h(head, real(summed(W(squared(own)), block_threads)));
    if (thread < rows) {
      v[thread] = thread == 0 ? W(1.0) : own * h.scale;
      kept[thread] = thread == 0 ? h.tau : v[thread];
      element(thread) = narrow<T>(W(thread == 0 ? h.beta : 0));
      if (stored.rows > 0) stored(first + thread, sweep) = narrow<T>(kept[thread]);
    }
    __syncthreads();
    return h.tau;
  };

  if (step > 0) reflect_rows(left, 0, rows, width);
  const W tau = clear([&](int i) -> T& { return left(i, 0); }, false, reflectors);
  reflect_columns(left, 1, columns, tau);
  if (is_bidiagonal) {  // D = H^H D G, where G clears the first row
    reflect_columns(square, 0, rows, tau);
    __syncthreads();
    clear([&](int j) -> T& { return square(0, j); }, true, right_reflectors);
    reflect_rows(square, 1, rows, rows);
    return;
  }

  // D = H^H D H = D - v w^H - w v^H, on the lower triangle
  const W product = line_sum(line < rows ? rows : 0, [&](int j) {
    const W entry = widen(square(max(line, j), min(line, j)));
    return (j == line ? W(real(entry)) : j < line ? entry : conj(entry)) * v[j];
  });
  const bool speaks = lane == 0 && line < rows;
  const double form = real(summed(speaks ? conj(v[line]) * product : W{}, block_threads));
  if (speaks) w[line] = tau * product - (form * squared(tau) / 2) * v[line];
  __syncthreads();
  for (int j = lane; j <= line && line < rows; j += lanes) {
    add_to(square(line, j), -fused(v[line], conj(w[j]), w[line] * conj(v[j])));
  }
}

// A block has a column, and a thread a reflector.
template <class T>
__global__ void reflect_singly(Operand<T> reflectors, int width, bool is_adjoint, Operand<T> x) {
  T* column = &x(0, blockIdx.x);
  for (int step = 0; step < reflectors.columns; ++step) {
    const int s = is_adjoint ? step : reflectors.columns - 1 - step;
    const T* v = &reflectors(0, s);
    for (int first = s + 1 + threadIdx.x * width; first < x.rows; first += blockDim.x * width) {
      const int end = min(first + width, x.rows);
      Wide<T> sum = widen(column[first]);
      for (int r = first + 1; r < end; ++r) sum = fused(conj(widen(v[r])), widen(column[r]), sum);
      const Wide<T> tau = widen(v[first]);
      const Wide<T> change = -(is_adjoint ? conj(tau) : tau) * sum;
      column[first] = narrow<T>(widen(column[first]) + change);
      for (int r = first + 1; r < end; ++r) {
        column[r] = narrow<T>(fused(widen(v[r]), change, widen(column[r])));
      }
    }
    __syncthreads();
  }
}

// A block has one reflector, and a thread one row.
template <class T>
__global__ void gather(Operand<T> reflectors, int first_sweep, int first_step, const Matrix v,
                       const Matrix scaled) {
  using W = Wide<T>;
  const int member = blockIdx.x / full_band;
  const int column = blockIdx.x % full_band;
  const int sweep = first_sweep + column;
  const int top = sweep + 1 + (first_step + member) * full_band;
  const int i = static_cast<int>(threadIdx.x) - column;
  W value{};
  W tau{};
  if (sweep < reflectors.columns && i >= 0 && i < full_band && top + i < reflectors.rows) {
    tau = widen(reflectors(top, sweep));
    value = i == 0 ? W(1.0) : widen(reflectors(top + i, sweep));
  }
  Elements<T>(v, member).set(threadIdx.x, column, value);
  Elements<T>(scaled, member).set(threadIdx.x, column, value * tau);
}

}  // namespace

void chase_band(const Batch& batch, const DenseCall& call) {
  const Matrix& band = call.operands[0];
  const Index sweeps = call.integers[0];
  const Index width = band.rows / 2;
  const Index slots = std::min(sweeps, band.columns / (2 * width - 1) + 2);
  if (slots * width * wide_bytes(true) > Scratch::part_bytes) {
    check(cudaErrorInvalidValue, "the portable eigh, which ends at order 500000");
  }
  launch_as(band.dtype, [&]<class T>(T) {
    auto* carried = static_cast<Wide<T>*>(batch.scratch.for_routines());
    Index oldest = 0;
    for (Index time = 0; oldest < sweeps; ++time) {
      const Index end = std::min(sweeps, time / 2 + 1);
      while (oldest < end && oldest + 1 + (time - 2 * oldest) * width >= band.columns) ++oldest;
      if (oldest == end) continue;
      advance<T><<<grid_for(end - oldest), block_threads, 0, batch.stream>>>(
          Operand<T>(band), Operand<T>(call.operands[1]), Operand<T>(call.operands[3]),
          is_bidiagonal_chase(call), static_cast<int>(oldest), static_cast<int>(time), carried,
          static_cast<int>(slots));
    }
  });
}

void unchase_singly(cudaStream_t stream, const DenseCall& call) {
  const Matrix& x = call.operands[0];
  launch_as(x.dtype, [&]<class T>(T) {
    reflect_singly<T><<<static_cast<unsigned>(x.columns), 128, 0, stream>>>(
        Operand<T>(call.operands[1]), static_cast<int>(call.integers[0]), call.integers[2] != 0,
        Operand<T>(x));
  });
}

void gather_reflectors(const Batch& batch, const Matrix& reflectors, Index sweep, Index step,
                       const Matrix& v, const Matrix& scaled) {
  launch_as(v.dtype, [&]<class T>(T) {
    gather<T><<<grid_for(batch.members * full_band), 2 * full_band, 0, batch.stream>>>(
        Operand<T>(reflectors), static_cast<int>(sweep), static_cast<int>(step), v, scaled);
  });
}

}  // namespace einfold::gpu::portable
