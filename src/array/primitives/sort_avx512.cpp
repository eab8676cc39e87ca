#ifdef __x86_64__
#include <immintrin.h>

#undef EINFOLD_TARGET
#define EINFOLD_TARGET [[gnu::target("avx512f,avx2,popcnt")]]
#include "array/primitives/vector_sort.h"

namespace einfold::arrays {
namespace {

template <class K>
struct Avx512Keys {
  using Key = K;
  using Vector [[gnu::vector_size(64)]] = Key;
  static constexpr int rows = 16;

  // Of lanes of 32 bits.
  EINFOLD_INLINE __mmask16 first(Index count) { return (1U << (count * sizeof(Key) / 4)) - 1; }

  EINFOLD_INLINE Vector load_first(const Key* keys, Index count) {
    const Vector largest = Vector{} + std::numeric_limits<Key>::max();
    return Vector(_mm512_mask_loadu_epi32(__m512i(largest), first(count), keys));
  }

  EINFOLD_INLINE void store_first(Key* keys, Index count, Vector vector) {
    _mm512_mask_storeu_epi32(keys, first(count), __m512i(vector));
  }

  EINFOLD_INLINE Index split(Vector vector, Vector pivots, Key* low, Key* high) {
    const auto keys = __m512i(vector);
    if constexpr (sizeof(Key) == 8) {
      const unsigned below = _mm512_cmplt_epi64_mask(keys, __m512i(pivots));
      const __m512i order = _mm512_maskz_cvtepu8_epi64(0xFF, _mm_loadu_si64(&lanes_by_mask[below]));
      const __m512i both = _mm512_maskz_permutexvar_epi64(0xFF, order, keys);
      _mm512_storeu_si512(low, both);
      _mm512_storeu_si512(high - 8, both);
      return __builtin_popcount(below);
    } else {
      const __mmask16 below = _mm512_cmplt_epi32_mask(keys, __m512i(pivots));
      const Index others = 16 - __builtin_popcount(below);
      _mm512_storeu_si512(low, _mm512_maskz_compress_epi32(below, keys));
      store_first(high - others, others,
                  Vector(_mm512_maskz_compress_epi32(_mm512_knot(below), keys)));
      return 16 - others;
    }
  }
};

}  // namespace

template <class Key>
SortSteps<Key> avx512_sort_steps() {
  return VectorSort<Avx512Keys<Key>>::steps();
}

template SortSteps<std::int32_t> avx512_sort_steps();
template SortSteps<std::int64_t> avx512_sort_steps();

}  // namespace einfold::arrays
#endif
