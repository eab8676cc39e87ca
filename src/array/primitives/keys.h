// Sorts in host memory. Every real type is sorted as signed integers (keys) in the same order.
#pragma once

#include "base/dtype.h"

namespace einfold::arrays {

// Key is std::int32_t or std::int64_t, and no narrower than the type. Strides are in elements. All
// NaNs come last. With `merges_ties`, both zeros have one key, and so have all NaNs.
template <class Key>
void to_keys(DType dtype, const std::byte* values, Index stride, std::span<Key> keys,
             bool merges_ties);

// The values may lie where their keys do.
template <class Key>
void from_keys(DType dtype, std::span<const Key> keys, std::byte* values, Index stride);

// The least and the largest key.
Reach extremes_of(std::span<const Index> keys);

// If `kth` has positions, which must ascend, the keys are only partitioned at those.
template <class Key>
void sort_keys(std::span<Key> keys, std::span<const Index> kth, int threads);

// Sets `order` to the positions that sort or partition the keys. Equal keys stay in order.
void order_keys(std::span<const Index> keys, Index* order, std::span<const Index> kth, int threads);

// The steps of a quicksort, in one instruction set.
template <class Key>
struct SortSteps {
  Index most_small;
  void (*sort_small)(Key* keys, Index count);
  // Of more than most_small keys. Moves those below the pivot to the front, and counts them.
  Index (*partition)(Key* keys, Index count, Key pivot);
};

template <class Key>
SortSteps<Key> avx2_sort_steps();
template <class Key>
SortSteps<Key> avx512_sort_steps();

}  // namespace einfold::arrays
