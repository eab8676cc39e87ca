// The steps of a quicksort on vectors. The source that includes this defines EINFOLD_TARGET, and a
// class with the instructions that the compilers' own vectors lack:
//
//   load_first(keys, count)              fills up with the largest key
//   store_first(keys, count, vector)
//   split(vector, pivots, low, high)     stores the keys below the pivot from `low` on and the
//   others
//                                        before `high`, and counts the first. It may overwrite a
//                                        vector's length at each.
#pragma once

#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "array/primitives/keys.h"

#define EINFOLD_INLINE EINFOLD_TARGET [[gnu::always_inline]] static inline

namespace einfold::arrays {

// For each mask of 8 lanes, a byte for each lane: first those that are set, and then the others.
inline constexpr auto lanes_by_mask = [] {
  std::array<std::uint64_t, 256> table{};
  for (unsigned mask = 0; mask < table.size(); ++mask) {
    unsigned shift = 0;
    for (const unsigned bit : {1U, 0U}) {
      for (std::uint64_t lane = 0; lane < 8; ++lane) {
        if (((mask >> lane) & 1U) == bit) table[mask] |= lane << std::exchange(shift, shift + 8);
      }
    }
  }
  return table;
}();

// NOLINTBEGIN(*-c-arrays): std::array drops the attributes of vectors.
template <class Isa>
class VectorSort {
 public:
  using Key = Isa::Key;
  using Vector = Isa::Vector;

  static SortSteps<Key> steps() { return {Isa::rows * width, sort_small<Isa::rows>, partition}; }

 private:
  static constexpr int width = sizeof(Vector) / sizeof(Key);
  static constexpr Index unrolled = 4;
  static constexpr std::make_integer_sequence<int, width> lanes{};
  static_assert(Isa::rows >= 2 * unrolled);

  template <int Mask, int... Lane>
  EINFOLD_INLINE Vector swapped(Vector v, std::integer_sequence<int, Lane...> /*all*/) {
    return __builtin_shufflevector(v, v, (Lane ^ Mask)...);
  }

  template <int Bit, int... Lane>
  EINFOLD_INLINE Vector mixed(Vector clear, Vector set,
                              std::integer_sequence<int, Lane...> /*all*/) {
    return __builtin_shufflevector(clear, set, ((Lane & Bit) != 0 ? Lane + width : Lane)...);
  }

  template <int First, int... Lane>
  EINFOLD_INLINE Vector zipped(Vector a, Vector b, std::integer_sequence<int, Lane...> /*all*/) {
    return __builtin_shufflevector(a, b, (First + (Lane / 2) + (Lane % 2 * width))...);
  }

  // Orders each key i with the key i ^ Mask. Key i is in the row i % Rows, so that most steps of
  // the network compare whole rows, and move no lanes.
  template <int Rows, int Mask>
  EINFOLD_INLINE void exchange(Vector (&rows)[Rows]) {
    constexpr int across = Mask / Rows;
    constexpr int top = std::bit_floor(unsigned{across});
#pragma GCC unroll 16
    for (int row = 0; row < Rows; ++row) {
      const int other = row ^ (Mask % Rows);
      if (other < row) continue;
      const Vector a = rows[row];
      const Vector b = swapped<across>(rows[other], lanes);
      const Vector low = a < b ? a : b;
      const Vector high = a < b ? b : a;
      rows[other] = swapped<across>(mixed<top>(high, low, lanes), lanes);
      rows[row] = mixed<top>(low, high, lanes);
    }
  }

  // A bitonic network: it merges sorted runs of Size / 2, and goes on with the longer ones.
  template <int Rows, int Size = 2, int Mask = Size - 1>
  EINFOLD_INLINE void merge(Vector (&rows)[Rows]) {
    exchange<Rows, Mask>(rows);
    constexpr int next = Mask == Size - 1 ? Size / 4 : Mask / 2;
    if constexpr (next > 0) {
      merge<Rows, Size, next>(rows);
    } else if constexpr (Size < Rows * width) {
      merge<Rows, 2 * Size>(rows);
    }
  }

  template <int Rows>
  EINFOLD_TARGET static void sort_small(Key* keys, Index count) {
    if constexpr (Rows > 1) {
      if (count <= Index{Rows} / 2 * width) return sort_small<Rows / 2>(keys, count);
    }
    Vector rows[Rows];
#pragma GCC unroll 16
    for (Index row = 0; row < Rows; ++row) {
      const Index first = std::min(row * width, count);
      rows[row] = Isa::load_first(keys + first, std::min<Index>(count - first, width));
    }
    merge<Rows>(rows);
    constexpr int rounds = std::countr_zero(unsigned{Rows});
#pragma GCC unroll 4
    for (int round = 0; round < rounds; ++round) {  // a transposition
      Vector next[Rows];
#pragma GCC unroll 16
      for (int row = 0; row < Rows; ++row) {
        const Vector a = rows[row / 2];
        const Vector b = rows[(row + Rows) / 2];
        next[row] = row % 2 == 0 ? zipped<0>(a, b, lanes) : zipped<width / 2>(a, b, lanes);
      }
#pragma GCC unroll 16
      for (int row = 0; row < Rows; ++row) rows[row] = next[row];
    }
#pragma GCC unroll 16
    for (Index row = 0; row < Rows; ++row) {
      const Index first = std::min(row * width, count);
      Isa::store_first(keys + first, std::min<Index>(count - first, width), rows[row]);
    }
  }

  EINFOLD_INLINE Vector load(const Key* keys) {
    Vector vector;
    std::memcpy(&vector, keys, sizeof vector);
    return vector;
  }

  EINFOLD_INLINE void deal(Vector vector, Vector pivots, Key*& low, Key*& high) {
    const Index below = Isa::split(vector, pivots, low, high);
    low += below;
    high -= width - below;
  }

  // In place. A block from each end is set aside, and the next is always read from the end that has
  // less room, so that no store reaches a key that is still to be read.
  EINFOLD_TARGET static Index partition(Key* keys, Index count, Key pivot) {
    constexpr Index block = unrolled * width;
    const Vector pivots = Vector{} + pivot;
    Key aside[3 * block];
    std::memcpy(aside, keys, block * sizeof(Key));
    std::memcpy(aside + block, keys + count - block, block * sizeof(Key));
    Key* low = keys;
    Key* high = keys + count;
    const Key* next = low + block;
    const Key* last = high - block;
    while (last - next >= block) {
      const bool is_front = next - low <= high - last;
      const Key* from = is_front ? next : last - block;
      next += is_front ? block : 0;
      last -= is_front ? 0 : block;
      Vector vectors[unrolled];
#pragma GCC unroll 4
      for (Index i = 0; i < unrolled; ++i) vectors[i] = load(from + (i * width));
#pragma GCC unroll 4
      for (const Vector vector : vectors) deal(vector, pivots, low, high);
    }
    std::memcpy(aside + (2 * block), next, block * sizeof(Key));
    Index left = (2 * block) + (last - next);
    while (left % width != 0) {
      const Key key = aside[--left];
      *low = high[-1] = key;
      const Index below = key < pivot ? 1 : 0;
      low += below;
      high -= 1 - below;
    }
    for (Index i = 0; i < left; i += width) deal(load(aside + i), pivots, low, high);
    return low - keys;
  }
};
// NOLINTEND(*-c-arrays)

}  // namespace einfold::arrays
