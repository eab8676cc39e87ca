// Compiles a plain loop once for each instruction set, and leaves the vectors to the compiler.
#pragma once

#include <algorithm>
#include <type_traits>

#include "device/cpu/lanes/loops.h"

#define EINFOLD_AVX2 [[gnu::flatten]] [[gnu::target("avx2")]]
#define EINFOLD_AVX512 [[gnu::flatten]] [[gnu::target("avx512dq,avx512bw,avx512vl")]]

// For a loop over one group. Without the limit GCC may unroll it first, and then find no vectors.
#ifdef __clang__
#define EINFOLD_EACH_LANE _Pragma("clang loop vectorize(assume_safety)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define EINFOLD_EACH_LANE _Pragma("GCC ivdep") _Pragma("GCC unroll 4")
#endif

namespace einfold::cpu {

template <class Body, class Work>
struct Compiled {
  [[gnu::flatten]] static void baseline(const Work& work) { Body{}(work); }
#ifdef __x86_64__
  EINFOLD_AVX2 static void avx2(const Work& work) { Body{}(work); }
  EINFOLD_AVX512 static void avx512(const Work& work) { Body{}(work); }
#endif
};

// `Body` is a lambda that captures nothing.
template <class Work = LaneWork, class Body>
auto compiled([[maybe_unused]] Index vector_bytes, Body /*body*/) -> void (*)(const Work&) {
#ifdef __x86_64__
  if (vector_bytes == 64) return Compiled<Body, Work>::avx512;
  if (vector_bytes == 32) return Compiled<Body, Work>::avx2;
#endif
  return Compiled<Body, Work>::baseline;
}

template <class T>
const T* lanes_from(const Lanes& lanes, Index first) {
  return reinterpret_cast<const T*>(lanes.data) + (first * lanes.step);
}

template <class... Types>
inline constexpr Index group_of = group_bytes / static_cast<Index>(std::min({sizeof(Types)...}));

// out = Function{}(a, b, a2), with the last two of type B.
template <class Out, class A, class B, class Function>
LaneLoop each_lane(Index vector_bytes, Function /*function*/) {
  return compiled(vector_bytes, [](const LaneWork& work) {
    constexpr Index group = group_of<Out, A, B>;
    const std::array steps{work.a.step * group, work.b.step * group, work.a2.step * group};
    const A* a = lanes_from<A>(work.a, 0);
    const B* b = lanes_from<B>(work.b, 0);
    const B* c = lanes_from<B>(work.a2, 0);
    Out* out = reinterpret_cast<Out*>(work.out);
    for (const Out* end = out + work.count; out < end;
         out += group, a += steps[0], b += steps[1], c += steps[2]) {
      EINFOLD_EACH_LANE
      for (Index i = 0; i < group; ++i) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number.
        out[i] = static_cast<Out>(Function{}(a[i], b[i], c[i]));
      }
    }
  });
}

// Calls visit(T{}) with the unsigned integer of that size.
template <class Visit>
auto visit_size(Index size, const Visit& visit) {
  if (size == 1) return visit(std::uint8_t{});
  if (size == 2) return visit(std::uint16_t{});
  return size == 4 ? visit(std::uint32_t{}) : visit(std::uint64_t{});
}

// Calls visit(T{}) with the type of a lane.
template <class Visit>
auto visit_lane(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::int8: return visit(std::int8_t{});
    case DType::int16: return visit(std::int16_t{});
    case DType::int32: return visit(std::int32_t{});
    case DType::int64: return visit(std::int64_t{});
    case DType::float32: return visit(float{});
    case DType::float64: return visit(double{});
    default: return visit_size(size_of(dtype), visit);
  }
}

}  // namespace einfold::cpu
