// Applies the reflectors of bulge chasing to a few columns, many places of the band at once.
//
// A tile is the reflectors of one group of sweeps at one step down the band. Tiles whose step less
// their group is the same share no row, so each launch applies one such wave. Q^H takes the waves
// in falling order, and Q in rising order.
#include "gpu/nvidia/eigh_math.cuh"
#include "gpu/nvidia/eigh_waves.h"

namespace einfold::gpu::eigh {
namespace {

constexpr int group_sweeps = 32;
constexpr int warps = 8;

// A block has a tile, and each of its warps a column.
template <class T>
__global__ void __launch_bounds__(32 * warps)
    reflect_wave(Operand<T> reflectors, int width, bool is_adjoint, int first_group, int wave,
                 Operand<T> x) {
  using W = Wide<T>;
  __shared__ T tile[group_sweeps][full_band];
  __shared__ W windows[warps][group_sweeps + full_band];
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int group = first_group + blockIdx.y;
  const int sweep = group * group_sweeps;
  const int top = sweep + 1 + (group + wave) * width;
#pragma unroll
  for (int e = threadIdx.x; e < group_sweeps * full_band; e += 32 * warps) {
    const int j = e / full_band;
    const int i = e % full_band;
    const bool is_stored = sweep + j < reflectors.columns && i < width && top + j + i < x.rows;
    tile[j][i] = is_stored ? reflectors(top + j + i, sweep + j) : T{};
  }
  const int column = blockIdx.x * warps + warp;
  const int rows = column < x.columns ? min(group_sweeps + width - 1, x.rows - top) : 0;
  W* window = windows[warp];
  for (int i = lane; i < group_sweeps + full_band; i += 32) {
    window[i] = i < rows ? widen(x(top + i, column)) : W{};
  }
  __syncthreads();
  if (rows == 0) return;
  for (int step = 0; step < group_sweeps; ++step) {
    const int j = is_adjoint ? step : group_sweeps - 1 - step;
    const W tau = widen(tile[j][0]);
    const W v[2] = {lane == 0 ? W(1.0) : widen(tile[j][lane]), widen(tile[j][lane + 32])};
    const W old[2] = {window[j + lane], window[j + lane + 32]};
    const W sum = warp_sum(fused(conj(v[0]), old[0], conj(v[1]) * old[1]));
    const W change = -(is_adjoint ? conj(tau) : tau) * sum;
    window[j + lane] = fused(v[0], change, old[0]);
    window[j + lane + 32] = fused(v[1], change, old[1]);
    __syncwarp();
  }
  for (int i = lane; i < rows; i += 32) x(top + i, column) = narrow<T>(window[i]);
}

}  // namespace

cudaError_t unchase_in_waves(const DenseCall& call, cudaStream_t stream) {
  return visit_floating(call.dtype(), [&]<class T>(T) {
    const Operand<T> x(call.operands[0]);
    const Operand<T> reflectors(call.operands[1]);
    const auto width = static_cast<int>(call.integers[0]);
    const bool is_adjoint = call.integers[2] != 0;
    const auto groups = static_cast<int>(ceil_div(reflectors.columns, group_sweeps));
    const auto steps = static_cast<int>(ceil_div(x.rows - 1, width));
    for (int number = 0; number < steps + groups - 1; ++number) {
      const int wave = is_adjoint ? steps - 1 - number : number + 1 - groups;
      const int first = std::max(-wave, 0);
      const Index end =
          std::min<Index>(ceil_div(x.rows - 1 - wave * width, group_sweeps + width), groups);
      if (end <= first) continue;
      const dim3 grid(ceil_div(x.columns, warps), end - first);
      reflect_wave<<<grid, 32 * warps, 0, stream>>>(reflectors, width, is_adjoint, first, wave, x);
    }
    return cudaGetLastError();
  });
}

}  // namespace einfold::gpu::eigh
