// Runs a plain loop with AVX2, where the processor has it.
#pragma once

#include "device/cpu/isa.h"

namespace einfold::arrays {

inline Index host_vector_bytes() {
  static const Index bytes = cpu::chosen_isa().vector_bytes;
  return bytes;
}

#ifdef __x86_64__
template <class Loop>
[[gnu::target("avx2,fma"), gnu::flatten]] void run_with_avx2(const Loop& loop) {
  loop();
}
#endif

template <class Loop>
void run_wide(const Loop& loop) {
#ifdef __x86_64__
  if (host_vector_bytes() >= 32) return run_with_avx2(loop);
#endif
  loop();
}

}  // namespace einfold::arrays
