// Products of fibres with little reuse. Each thread sums a few results in its registers.
#include "gpu/portable/fibres.cuh"

namespace einfold::gpu {
namespace {

constexpr int terms_in_flight = 4;

// A thread's results: `Count` vectors of `Width` elements.
template <class T, int Width, int Count, bool IsScaled>
struct RowSums {
  using V = Vector<T, Width>;

  const FibreParams& params;
  unsigned position;  // of the first, in the results
  Offsets at;
  V sums[Count];

  __device__ RowSums(const FibreParams& given, unsigned tile)
      : params(given),
        position(((tile * Count << given.lanes_log2) + lane()) * Width),
        at(IsScaled ? Offsets{0, position, position}
                    : locate(given.digits, given.results, has(0) ? position : 0)) {}

  __device__ unsigned lane() const { return threadIdx.x & ((1U << params.lanes_log2) - 1); }
  __device__ unsigned offset(int vector) const { return vector * Width << params.lanes_log2; }
  __device__ bool has(int vector) const {
    return position + offset(vector) < params.results.volume;
  }

  // Each team of 2^team_log2 groups of lanes sums some children, and its first group gets the
  // total. All of a block's threads call it.
  __device__ __forceinline__ void sum(const Children& children, unsigned team_log2, V* room) {
    const unsigned team = 1U << team_log2;
    const unsigned member = threadIdx.x >> params.lanes_log2 & (team - 1);
#pragma unroll
    for (V& one : sums) one = V{};
    if (has(0)) {
      if constexpr (IsScaled) {
        params.has_wide_indices ? add_scaled<Index>(children, member, team)
                                : add_scaled<std::int32_t>(children, member, team);
      } else {
        add_terms(children, member, team);
      }
    }
    for (unsigned half = team / 2; half > 0; half /= 2) {
      if (member >= half && member < 2 * half) {
#pragma unroll
        for (int v = 0; v < Count; ++v) room[v * fibre_row_threads + threadIdx.x] = sums[v];
      }
      __syncthreads();
      if (member >= half) continue;
#pragma unroll
      for (int v = 0; v < Count; ++v)
        add_to(sums[v], room[v * fibre_row_threads + threadIdx.x + (half << params.lanes_log2)]);
    }
  }

  __device__ __forceinline__ void store(T* results, bool accumulate) {
#pragma unroll
    for (int v = 0; v < Count; ++v) {
      if (!has(v)) continue;
      V* target = reinterpret_cast<V*>(results + offset(v));
      if (accumulate) add_to(sums[v], *target);
      *target = sums[v];
    }
  }

 private:
  __device__ static void add_to(V& sum, V other) {
#pragma unroll
    for (int i = 0; i < Width; ++i) sum.at[i] = add(sum.at[i], other.at[i]);
  }

  __device__ static V read(const T* address, bool is_vector) {
    if (is_vector && Width > 1) return *reinterpret_cast<const V*>(address);
    V same;
#pragma unroll
    for (T& element : same.at) element = *address;
    return same;
  }

  template <class I>
  __device__ __forceinline__ void add_scaled(const Children& children, unsigned member,
                                             unsigned team) {
    const T* b = static_cast<const T*>(params.b) + params.in_b.base + position;
    const I* indices = static_cast<const I*>(params.in_b.indices[0]) + children.first + member;
    const T* a = static_cast<const T*>(params.a) + (children.first + member) * params.a_stride;
    const Index a_step = team * params.a_stride;
#pragma unroll 1
    for (Index left = children.count() - member; left > 0; left -= terms_in_flight * team) {
      const auto some =
          static_cast<unsigned>(min(left, Index{fibre_row_threads * terms_in_flight}));
      I rows[terms_in_flight]{};
      T weights[terms_in_flight]{};
      V values[terms_in_flight][Count]{};
#pragma unroll
      for (int u = 0; u < terms_in_flight; ++u, indices += team, a += a_step) {
        if (u * team >= some) continue;
        rows[u] = *indices;
        weights[u] = *a;
      }
#pragma unroll
      for (int u = 0; u < terms_in_flight; ++u) {
        if (u * team >= some) continue;
        const T* row = b + rows[u] * params.in_b.strides[0];
#pragma unroll
        for (int v = 0; v < Count; ++v) values[u][v] = read(row + (has(v) ? offset(v) : 0), true);
      }
#pragma unroll
      for (int u = 0; u < terms_in_flight; ++u) {
#pragma unroll
        for (int i = 0; i < Count * Width; ++i) {
          T& sum = sums[i / Width].at[i % Width];
          sum = multiply_add(weights[u], values[u][i / Width].at[i % Width], sum);
        }
      }
    }
  }

  // A team walks the children, and within each the positions of the summed axes.
  __device__ __forceinline__ void add_terms(const Children& children, unsigned member,
                                            unsigned team) {
    const unsigned positions = params.terms.volume;
    const unsigned child_step = positions == 1 ? team : team / positions;
    const unsigned term_step = team - child_step * positions;
    const unsigned skipped = positions == 1 ? member : member / positions;
    unsigned term = member - skipped * positions;
    const Digit& row = params.digits.at[params.results.first];
    const bool has_b = params.b != nullptr;
#pragma unroll 1
    for (Index child = children.first + skipped; child < children.end;) {
      Index items[terms_in_flight], in_a[terms_in_flight], in_b[terms_in_flight];
#pragma unroll
      for (int u = 0; u < terms_in_flight; ++u) {
        const Offsets own = at + locate(params.digits, params.terms, term);
        items[u] = child;
        in_a[u] = own.a + child * params.a_stride;
        in_b[u] = own.b + child * params.in_b.stride + params.in_b.base;
        term += term_step;
        child += child_step + (term >= positions ? 1 : 0);
        if (term >= positions) term -= positions;
      }
#pragma unroll 1
      for (int i = 0; i < params.in_b.count; ++i) {
#pragma unroll
        for (int u = 0; u < terms_in_flight; ++u) {
          in_b[u] += params.in_b.strides[i] * index_at(params.in_b.indices[i],
                                                       min(items[u], children.end - 1),
                                                       params.has_wide_indices);
        }
      }
      V x[terms_in_flight]{}, y[terms_in_flight]{};
#pragma unroll
      for (int u = 0; u < terms_in_flight; ++u) {
        if (items[u] >= children.end) continue;
        x[u] = read(static_cast<const T*>(params.a) + in_a[u], row.a != 0);
        if (has_b) y[u] = read(static_cast<const T*>(params.b) + in_b[u], row.b != 0);
      }
#pragma unroll
      for (int u = 0; u < terms_in_flight; ++u) {
#pragma unroll
        for (int i = 0; i < Width; ++i) {
          T& sum = sums[0].at[i];
          sum = has_b ? multiply_add(x[u].at[i], y[u].at[i], sum) : add(sum, x[u].at[i]);
        }
      }
    }
  }
};

// First each team takes a parent. Then the whole block takes, in turn, those that were too long for
// a team, or else its segment.
template <class T, int Width, int Count, bool IsScaled>
__global__ void __launch_bounds__(fibre_row_threads, IsScaled ? 8 : 6)
    fibre_rows(const __grid_constant__ FibreParams params, Index first_task) {
  constexpr unsigned threads_log2 = 7;
  static_assert(fibre_row_threads == 1 << threads_log2);
  __shared__ Vector<T, Width> room[Count * fibre_row_threads];
  __shared__ bool is_long[fibre_row_threads];
  const TaskPlace task(params, first_task);
  RowSums<T, Width, Count, IsScaled> sums(params, task.tile);
  const unsigned own_log2 = params.lanes_log2 + params.team_log2;
  const unsigned teams = fibre_row_threads >> own_log2;

  bool is_shared = task.is_segment;
  unsigned team = is_shared ? 0 : threadIdx.x >> own_log2;
#pragma unroll 1
  while (true) {
    const Index parent = task.item * teams + team;
    const bool exists = parent < params.parents;
    const Children children = task.is_segment ? children_of_segment(params, task.item)
                              : exists        ? children_of_parent(params, parent)
                                              : Children{};
    if (task.is_segment && children.count() == 0) return;
    const bool waits = !is_shared && teams > 1 && children.count() > params.team_children;
    const unsigned sharers_log2 = is_shared ? threads_log2 : own_log2;
    sums.sum(waits ? Children{} : children, sharers_log2 - params.lanes_log2, room);
    const bool has_total = (threadIdx.x & ((1U << sharers_log2) - 1)) >> params.lanes_log2 == 0;
    if (task.is_segment) {
      T* partials = static_cast<T*>(params.partials) + task.item * params.results.volume;
      if (has_total) sums.store(partials + sums.position, false);
      return;
    }
    if (has_total && exists && !waits) {
      sums.store(static_cast<T*>(params.c) + offset_of(params, params.in_c, parent) + sums.at.c,
                 params.accumulate);
    }
    if (!is_shared) is_long[team] = waits;
    if (__syncthreads_or(is_shared || waits) == 0) return;
    team = is_shared ? team + 1 : 0;
    while (team < teams && !is_long[team]) ++team;
    if (team == teams) return;
    is_shared = true;
  }
}

// The blocks of a parent's segments deal its results among them, `lanes` at a time. For each
// result, groups of a block's threads share those segments.
template <class T>
__global__ void __launch_bounds__(block_threads)
    add_segments(const __grid_constant__ FibreParams params, unsigned lanes) {
  __shared__ T room[block_threads];
  const Index parent = params.owners[blockIdx.x];
  if (parent < 0) return;
  const Index origin = start_of(params, 0);
  const Index begin = (start_of(params, parent) - origin) >> params.segment_log2;
  const Index end = (start_of(params, parent + 1) - 1 - origin) >> params.segment_log2;
  T* c = static_cast<T*>(params.c) + offset_of(params, params.in_c, parent);
  const unsigned groups = block_threads / lanes;
  for (Index first = ((blockIdx.x - begin) * gridDim.y + blockIdx.y) * lanes;
       first < params.results.volume; first += (end - begin) * gridDim.y * lanes) {
    const auto position = static_cast<unsigned>(first + threadIdx.x % lanes);
    const bool exists = position < params.results.volume;
    const T* partials = static_cast<const T*>(params.partials) + (exists ? position : 0);
    T sum{};
#pragma unroll 8
    for (Index segment = begin + threadIdx.x / lanes; segment < end; segment += groups)
      sum = add(sum, partials[segment * params.results.volume]);
    room[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < lanes && exists) {
      for (unsigned group = 1; group < groups; ++group)
        sum = add(sum, room[group * lanes + threadIdx.x]);
      T& result = c[locate(params.digits, params.results, position).c];
      result = add(result, sum);
    }
    __syncthreads();
  }
}

template <class T, int Width, int Count, bool IsScaled>
cudaError_t launch_rows(const FibreParams& params, cudaStream_t stream) {
  return launch_tasks(params.tasks, [&](Index first, unsigned blocks) {
    fibre_rows<T, Width, Count, IsScaled><<<blocks, fibre_row_threads, 0, stream>>>(params, first);
  });
}

}  // namespace

cudaError_t launch_fibre_rows(const FibreParams& params, DType dtype, cudaStream_t stream) {
  if (params.kernel == FibreKernel::rows)
    return visit_arithmetic(
        dtype, [&]<class T>(T) { return launch_rows<T, 1, 1, false>(params, stream); });
  return visit_floating(dtype, [&]<class T>(T) {
    constexpr int width = 16 / sizeof(T);
    switch (params.kernel) {
      case FibreKernel::scaled_elements: return launch_rows<T, 1, 1, true>(params, stream);
      case FibreKernel::scaled_rows:
        // Four of complex128 would not fit the registers, and it always has vectors.
        return launch_rows < T, 1, width == 1 ? scaled_row_vectors : scaled_row_elements,
               true > (params, stream);
      case FibreKernel::scaled_vectors:
        return launch_rows<T, width, scaled_row_vectors, true>(params, stream);
      default: return launch_rows<T, width, 1, false>(params, stream);
    }
  });
}

cudaError_t launch_segment_sums(const FibreParams& params, DType dtype, cudaStream_t stream) {
  // Most blocks find nothing to do, so there are few more of them than segments.
  constexpr Index most_blocks = 1024;
  const unsigned lanes = params.results.volume > 1024 ? 128 : params.results.volume > 32 ? 16 : 8;
  const Index parts =
      std::clamp<Index>(most_blocks / params.segments, 1, blocks_for(params.results.volume, lanes));
  const dim3 blocks(static_cast<unsigned>(params.segments), static_cast<unsigned>(parts));
  return visit_arithmetic(dtype, [&]<class T>(T) {
    add_segments<T><<<blocks, block_threads, 0, stream>>>(params, lanes);
    return cudaGetLastError();
  });
}

}  // namespace einfold::gpu
