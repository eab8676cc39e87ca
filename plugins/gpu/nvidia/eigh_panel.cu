// Householder QR of a narrow panel in one launch. The blocks share its rows, and meet once for each
// column: one sum of that column against all others gives its norm, the update and a column of T.
#include <cooperative_groups.h>

#include "gpu/nvidia/eigh_math.cuh"

namespace einfold::gpu::eigh {
namespace {

constexpr int threads = 512;
constexpr int warps = threads / 32;
constexpr int per_warp = full_band / warps;  // warp w has the columns w, w + warps and so on
constexpr int teams = threads / full_band;

// A block's rows of the panel, in shared memory if they fit. Reflectors stay unscaled to the end.
template <class T>
struct Share {
  T* data;
  Index leading;
  int begin, count;

  __device__ T& operator()(int row, int column) const { return data[row + column * leading]; }
};

// T from the upper triangle of V^H V, which has tau on its diagonal. Each row of T stands alone.
template <class T, class W>
__device__ void write_triangle(const W* gram, int steps, Operand<T> t) {
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  W sums[per_warp][2] = {};
  for (int l = 0; l < steps; ++l) {
    const W* row = gram + l * t.columns;
    W products[2];
    for (int h = 0; h < 2; ++h) {
      products[h] = lane + 32 * h > l && lane + 32 * h < steps ? row[lane + 32 * h] : W{};
    }
#pragma unroll
    for (int i = 0; i < per_warp; ++i) {
      const W sum = from_lane(l < 32 ? sums[i][0] : sums[i][1], l % 32);
      const W element = l == warp + warps * i ? row[l] : -row[l] * sum;
#pragma unroll
      for (int h = 0; h < 2; ++h) {
        sums[i][h] = lane + 32 * h == l ? element : fused(element, products[h], sums[i][h]);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 2 * per_warp; ++i) {
    const int row = warp + warps * (i / 2);
    const int column = lane + 32 * (i % 2);
    if (row < t.rows && column < t.columns) t(row, column) = narrow<T>(sums[i / 2][i % 2]);
  }
}

template <class T>
__global__ __launch_bounds__(threads) void factor(Operand<T> a, Operand<T> band, Operand<T> t,
                                                  Wide<T>* workspace, int share, bool cached) {
  using W = Wide<T>;
  extern __shared__ Pair cache[];
  __shared__ W team_sums[teams][full_band];
  __shared__ W pivot_row[full_band];
  __shared__ W scales[full_band];
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int blocks = gridDim.x;
  const int width = a.columns;
  const int top = min(band.rows / 2, a.rows);
  const int steps = min(a.rows - top, width);
  const int begin = blockIdx.x * share;
  const int count = min(share, a.rows - top - begin);
  const Share<T> home{&a(top + begin, 0), a.leading, begin, count};
  const Share<T> own = cached ? Share<T>{reinterpret_cast<T*>(cache), share, begin, count} : home;
  W* gram = workspace + 2 * (blocks + 1) * width;

  for (int c = warp; cached && c < width; c += warps) {
    for (int r = lane; r < count; r += 32) own(r, c) = home(r, c);
  }
  __syncthreads();

  for (int j = 0; j < steps; ++j) {
    // Each block's sums, and then row j. Alternate columns use alternate halves.
    W* posted = workspace + j % 2 * (blocks + 1) * width;
    const int below = max(j + 1 - begin, 0);
    const bool has_pivot = j >= begin && j < begin + count;
    W dots[per_warp] = {};
#pragma unroll 4
    for (int r = below + lane; r < count; r += 32) {
      const W x = conj(widen(own(r, j)));
#pragma unroll
      for (int i = 0; i < per_warp; ++i) {
        dots[i] = fused(x, widen(own(r, min(warp + warps * i, width - 1))), dots[i]);
      }
    }
    const W dot = warp_sums(dots);
    const int mine = warp + warps * (lane / (32 / per_warp));
    const bool speaks = lane % (32 / per_warp) == 0 && mine < width;
    if (speaks) posted[blockIdx.x * width + mine] = dot;
    if (speaks && has_pivot) posted[blocks * width + mine] = widen(own(j - begin, mine));
    cooperative_groups::this_grid().sync();

    if (const int c = threadIdx.x % full_band; c < width) {
      const int team = threadIdx.x / full_band;
      const W pivot = load_fresh(posted + blocks * width + c);
      W sum{};
#pragma unroll 8
      for (int b = team; b < blocks; b += teams) sum = sum + load_fresh(posted + b * width + c);
      team_sums[team][c] = sum;
      if (team == 0) pivot_row[c] = pivot;
    }
    __syncthreads();

    const auto total = [&](int c) {
      W sum{};
      for (int team = 0; team < teams; ++team) sum = sum + team_sums[team][c];
      return sum;
    };
    const Reflector<W> h(pivot_row[j], real(total(j)));
    const int column = min(mine, width - 1);
    const W product = fused(conj(h.scale), total(column), pivot_row[column]);  // v^H column
    const W change = -conj(h.tau) * product;
    if (speaks && mine == j) scales[j] = h.scale;
    if (speaks && has_pivot && mine >= j) {
      own(j - begin, mine) = narrow<T>(mine == j ? W{h.beta} : pivot_row[mine] + change);
    }
    if (speaks && blockIdx.x == 0 && mine <= j) {
      gram[mine * width + j] = mine == j ? h.tau : conj(product * scales[mine]);
    }
    W factors[per_warp];
#pragma unroll
    for (int i = 0; i < per_warp; ++i) factors[i] = h.scale * from_lane(change, 32 / per_warp * i);
#pragma unroll 2
    for (int r = below + lane; r < count; r += 32) {
      const W x = widen(own(r, j));
#pragma unroll
      for (int i = 0; i < per_warp; ++i) {
        const int c = warp + warps * i;
        if (c > j && c < width) own(r, c) = narrow<T>(fused(x, factors[i], widen(own(r, c))));
      }
    }
    __syncthreads();
  }

  for (int c = warp; c < width; c += warps) {
    for (int r = lane; r < count; r += 32) {
      const int row = begin + r;
      if (row <= c) band(top + row - c, c) = own(r, c);
      home(r, c) = narrow<T>(row > c ? widen(own(r, c)) * scales[c] : W{row == c ? 1.0 : 0.0});
    }
    for (int r = lane; blockIdx.x == 0 && r < top; r += 32) {
      if (r >= c) band(r - c, c) = a(r, c);
      a(r, c) = T{};
    }
  }
  if (blockIdx.x == 0) write_triangle(gram, steps, t);
}

}  // namespace

cudaError_t factor_panel(const DenseCall& call, cudaStream_t stream) {
  return visit_floating(call.dtype(), [&]<class T>(T) {
    const Index rows = std::max<Index>(call.operands[0].rows - call.operands[1].rows / 2, 1);
    const Index most = attribute(cudaDevAttrMultiProcessorCount);
    int share = static_cast<int>(ceil_div(rows, std::min(panel_shares(rows), most)));
    const int room =
        most_shared_bytes() - (teams + 2) * full_band * static_cast<int>(sizeof(Wide<T>));
    const Index bytes = share * call.operands[0].columns * static_cast<Index>(sizeof(T));
    bool cached = bytes <= room;
    check(cudaFuncSetAttribute(factor<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, room),
          "cudaFuncSetAttribute");
    Operand<T> a(call.operands[0]), band(call.operands[1]), t(call.operands[2]);
    void* workspace = call.operands[3].data;
    void* arguments[] = {&a, &band, &t, &workspace, &share, &cached};
    return cudaLaunchCooperativeKernel(reinterpret_cast<const void*>(factor<T>),
                                       static_cast<unsigned>(ceil_div(rows, share)), threads,
                                       arguments, cached ? bytes : 0, stream);
  });
}

}  // namespace einfold::gpu::eigh
