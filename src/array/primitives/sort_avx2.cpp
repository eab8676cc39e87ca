#ifdef __x86_64__
#include <immintrin.h>

#undef EINFOLD_TARGET
#define EINFOLD_TARGET [[gnu::target("avx2,popcnt")]]
#include "array/primitives/vector_sort.h"

namespace einfold::arrays {
namespace {

// A key of 64 bits moves as two lanes of 32.
template <class K>
struct Avx2Keys {
  using Key = K;
  using Vector [[gnu::vector_size(32)]] = Key;
  static constexpr int rows = 8;
  static constexpr int lanes_each = sizeof(Key) / 4;

  EINFOLD_INLINE __m256i first(Index count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count) * lanes_each),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }

  EINFOLD_INLINE Vector load_first(const Key* keys, Index count) {
    const __m256i mask = first(count);
    return Vector(_mm256_maskload_epi32(reinterpret_cast<const int*>(keys), mask)) |
           (~Vector(mask) & std::numeric_limits<Key>::max());
  }

  EINFOLD_INLINE void store_first(Key* keys, Index count, Vector vector) {
    _mm256_maskstore_epi32(reinterpret_cast<int*>(keys), first(count), __m256i(vector));
  }

  EINFOLD_INLINE Index split(Vector vector, Vector pivots, Key* low, Key* high) {
    const auto below = static_cast<unsigned>(_mm256_movemask_ps(__m256(vector < pivots)));
    const __m256i order = _mm256_cvtepu8_epi32(_mm_loadu_si64(&lanes_by_mask[below]));
    const __m256i both = _mm256_permutevar8x32_epi32(__m256i(vector), order);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(low), both);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(high - (8 / lanes_each)), both);
    return __builtin_popcount(below) / lanes_each;
  }
};

}  // namespace

template <class Key>
SortSteps<Key> avx2_sort_steps() {
  return VectorSort<Avx2Keys<Key>>::steps();
}

template SortSteps<std::int32_t> avx2_sort_steps();
template SortSteps<std::int64_t> avx2_sort_steps();

}  // namespace einfold::arrays
#endif
