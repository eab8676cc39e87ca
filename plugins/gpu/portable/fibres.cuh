// What the kernels on fibres share: indices, segments, and the tasks of tiles.
#pragma once

#include <algorithm>

#include "gpu/elements.cuh"
#include "gpu/fibres.h"
#include "gpu/indexing.cuh"

namespace einfold::gpu {

__device__ __forceinline__ Index index_at(const void* indices, Index item, bool is_wide) {
  return is_wide ? static_cast<const Index*>(indices)[item]
                 : static_cast<const std::int32_t*>(indices)[item];
}

__device__ __forceinline__ Index start_of(const FibreParams& params, Index parent) {
  if (params.starts == nullptr) return parent;
  return index_at(params.starts, parent, params.has_wide_indices) - params.origin;
}

__device__ __forceinline__ Index offset_of(const FibreParams& params,
                                           const FibreAddressing& addressing, Index item) {
  Index offset = addressing.base + item * addressing.stride;
#pragma unroll 1
  for (int i = 0; i < addressing.count; ++i)
    offset +=
        index_at(addressing.indices[i], item, params.has_wide_indices) * addressing.strides[i];
  return offset;
}

struct Children {
  Index first = 0, end = 0;

  __device__ Index count() const { return end - first; }
};

// Those that the parent's own task sums.
__device__ __forceinline__ Children children_of_parent(const FibreParams& params, Index parent) {
  Children children{start_of(params, parent), start_of(params, parent + 1)};
  const Index length = Index{1} << params.segment_log2;
  if (params.segments > 0 && children.count() > length)
    children.end =
        children.first + length - ((children.first - start_of(params, 0)) & (length - 1));
  return children;
}

// Those that the task of a segment sums, which are mostly none. All of a block's threads call it.
// They search for the parent of the segment's first child, with a probe each.
__device__ __forceinline__ Children children_of_segment(const FibreParams& params, Index segment) {
  const Index length = Index{1} << params.segment_log2;
  const Index first = start_of(params, 0) + (segment + 1) * length;
  Index parent = 0;
  for (Index count = params.parents; count > 1;) {
    const Index step = (count + blockDim.x - 1) / blockDim.x;
    const Index probe = threadIdx.x * step;
    const Index passed =
        (__syncthreads_count(probe < count && start_of(params, parent + probe) <= first) - 1) *
        step;
    parent += passed;
    count = min(step, count - passed);
  }
  const Children all{start_of(params, parent), start_of(params, parent + 1)};
  const bool helps = all.count() > length && all.first < first && first < all.end;
  if (threadIdx.x == 0) params.owners[segment] = helps ? parent : -1;
  return helps ? Children{first, min(all.end, first + length)} : Children{};
}

// AMD's grids have fewer than 2^32 threads, so a launch may take only some of the tasks.
template <class Launch>
cudaError_t launch_tasks(Index tasks, const Launch& launch) {
  constexpr Index most = Index{1} << 23;
  for (Index first = 0; first < tasks; first += most)
    launch(first, static_cast<unsigned>(std::min(most, tasks - first)));
  return cudaGetLastError();
}

// A task's number -> its tile, and its segment or else its parents. Segments come first, since they
// take longest.
struct TaskPlace {
  unsigned tile;
  Index item;
  bool is_segment;

  __device__ TaskPlace(const FibreParams& params, Index first_task) {
    const Index task = first_task + blockIdx.x;
    item = params.tiles == 1 ? task
           : task >> 32 == 0 ? static_cast<unsigned>(task) / params.tiles
                             : task / params.tiles;
    tile = static_cast<unsigned>(task - item * params.tiles);
    is_segment = item < params.segments;
    if (!is_segment) item -= params.segments;
  }
};

// The offsets of a stretch of a tile's terms. A term is a child and a position of the summed axes.
struct TermTable {
  static constexpr int size = block_threads;
  Index rows[size], columns[size];
};

// One tile of the matrix product of a parent or a segment.
template <class T>
struct TileTask : TaskPlace {
  const FibreParams& params;
  Children children;
  Index terms;
  unsigned row_tile, column_tile;
  const T* row_operand;
  const T* column_operand;
  T* c;

  __device__ TileTask(const FibreParams& given, Index first_task)
      : TaskPlace(given, first_task),
        params(given),
        children(is_segment ? children_of_segment(given, item) : children_of_parent(given, item)),
        terms(children.count() * given.terms.volume),
        row_tile(tile % given.row_tiles),
        column_tile(tile / given.row_tiles % given.column_tiles) {
    const unsigned member = tile / params.row_tiles / params.column_tiles;
    const Offsets batch = locate(params.digits, params.batch, member);
    row_operand = static_cast<const T*>(params.swapped ? params.b : params.a) + batch.a;
    column_operand = static_cast<const T*>(params.swapped ? params.a : params.b) + batch.b;
    c = is_segment ? static_cast<T*>(params.partials) + item * params.results.volume +
                         member * params.rows.volume * params.columns.volume
                   : static_cast<T*>(params.c) + offset_of(params, params.in_c, item) + batch.c;
  }

  __device__ bool accumulates() const { return params.accumulate && !is_segment; }
  __device__ bool is_idle() const { return terms == 0 && (is_segment || params.accumulate); }

  // A line past the end repeats the first one, and its offset in c is `outside`.
  __device__ Offsets row(unsigned number) const { return line(params.rows, number, 1); }
  __device__ Offsets column(unsigned number) const {
    return line(params.columns, number, params.rows.volume);
  }

  // All of a block's threads call it. Returns the number of terms listed. The last one fills the
  // table.
  __device__ unsigned list_terms(Index first, TermTable& table) const {
    const auto count = static_cast<unsigned>(min(terms - first, Index{TermTable::size}));
    Index child = first + min(threadIdx.x, count - 1);
    Offsets at;
    if (params.terms.count > 0) {
      at = locate(params.digits, params.terms, static_cast<unsigned>(child % params.terms.volume));
      child /= params.terms.volume;
    }
    const Index in_a = (children.first + child) * params.a_stride;
    const Index in_b = offset_of(params, params.in_b, children.first + child);
    __syncthreads();
    table.rows[threadIdx.x] = (params.swapped ? in_b : in_a) + at.a;
    table.columns[threadIdx.x] = (params.swapped ? in_a : in_b) + at.b;
    __syncthreads();
    return count;
  }

 private:
  __device__ Offsets line(Space space, unsigned number, unsigned dense_stride) const {
    Offsets at = locate(params.digits, space, number < space.volume ? number : 0);
    at.c = number >= space.volume ? outside : is_segment ? number * dense_stride : at.c;
    return at;
  }
};

}  // namespace einfold::gpu
