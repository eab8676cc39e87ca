#include "base/stream_copy.h"

#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace einfold {

void stream_copy(std::byte* target, const std::byte* source, Index bytes) {
  Index done = 0;
#ifdef __SSE2__
  constexpr Index line = 64;
  constexpr Index least_bytes = 4 * KiB;
  if (bytes >= least_bytes) {
    done = static_cast<Index>(-reinterpret_cast<std::uintptr_t>(target) % line);
    std::memcpy(target, source, done);
    for (; done + line <= bytes; done += line) {
      const auto* from = reinterpret_cast<const __m128i*>(source + done);
      auto* to = reinterpret_cast<__m128i*>(target + done);
      for (int i = 0; i < 4; ++i) _mm_stream_si128(to + i, _mm_loadu_si128(from + i));
    }
    _mm_sfence();
  }
#endif
  std::memcpy(target + done, source + done, bytes - done);
}

}  // namespace einfold
