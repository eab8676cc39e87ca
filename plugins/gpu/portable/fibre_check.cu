// The GPU's check of a caller's sparse matrix.
#include "gpu/portable/fibres.cuh"

namespace einfold::gpu {
namespace {

template <class I>
__global__ void __launch_bounds__(block_threads) check_fibres(const FibreCheck check, int* fault) {
  const auto* starts = static_cast<const I*>(check.starts);
  const auto* parents = static_cast<const I*>(check.parent_indices);
  const auto* indices = static_cast<const I*>(check.indices);
  const Index first = Index{blockIdx.x} * block_threads + threadIdx.x;
  const Index step = Index{gridDim.x} * block_threads;
  const auto is_outside = [&](Index index, Index extent) {
    return (index < check.origin) | (index >= check.origin + extent);
  };
  bool is_bad = false;
  Index children = check.children;
  if (parents == nullptr) {
    const Index end = starts[check.parents];
    is_bad = starts[0] != check.origin || is_outside(end, children + 1);
    children = is_bad ? 0 : end - check.origin;
#pragma unroll 4
    for (Index i = first; i < check.parents; i += step) is_bad |= starts[i] > starts[i + 1];
  } else {
    is_bad =
        is_outside(parents[0], check.parents) || is_outside(parents[children - 1], check.parents);
#pragma unroll 8
    for (Index i = first; i < children - 1; i += step) is_bad |= parents[i] > parents[i + 1];
    // A search for each start takes no longer in a list that turns out not to be sorted.
    for (Index parent = first; parent <= check.parents && !is_bad; parent += step) {
      Index low = 0;
      for (Index high = children; low < high;) {
        const Index middle = (low + high) / 2;
        parents[middle] < parent + check.origin ? low = middle + 1 : high = middle;
      }
      static_cast<I*>(check.room_for_starts)[parent] = static_cast<I>(low + check.origin);
    }
  }
#pragma unroll 8
  for (Index i = first; i < children; i += step) is_bad |= is_outside(indices[i], check.extent);
  if (__syncthreads_or(is_bad) != 0 && threadIdx.x == 0) *fault = 1;
}

}  // namespace

cudaError_t launch_fibre_check(const FibreCheck& check, int* fault, cudaStream_t stream) {
  const Index items = std::max(check.children / 8, check.parents + 1);
  const auto blocks = static_cast<unsigned>(std::min<Index>(ceil_div(items, block_threads), 2048));
  const auto kernel =
      check.index_type == DType::int32 ? check_fibres<std::int32_t> : check_fibres<Index>;
  kernel<<<blocks, block_threads, 0, stream>>>(check, fault);
  return cudaGetLastError();
}

}  // namespace einfold::gpu
