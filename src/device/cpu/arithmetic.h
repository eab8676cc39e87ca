// Sums and products of elements as einsum defines them, and how many threads a job deserves.
#pragma once

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/parallel.h"
#include "base/scalars.h"

namespace einfold::cpu {

// sum + a * b. Integers wrap, and booleans give the OR of ANDs.
template <class T>
T multiply_add(T a, T b, T sum) {
  if constexpr (std::is_same_v<T, Bool>) {
    return Bool{static_cast<std::uint8_t>(sum.byte != 0 || (a.byte != 0 && b.byte != 0))};
  } else if constexpr (is_complex<T>) {
    // Spelled out, since operator* calls a slow routine that rescues infinities.
    return {sum.real() + (a.real() * b.real()) - (a.imag() * b.imag()),
            sum.imag() + (a.real() * b.imag()) + (a.imag() * b.real())};
  } else if constexpr (std::is_integral_v<T>) {
    using Wide = std::common_type_t<T, unsigned>;
    return static_cast<T>(sum + (static_cast<Wide>(a) * b));
  } else {
    return sum + (a * b);
  }
}

template <class T>
T add(T a, T b) {
  if constexpr (std::is_same_v<T, Bool>) {
    return Bool{static_cast<std::uint8_t>(a.byte != 0 || b.byte != 0)};
  } else {
    return static_cast<T>(a + b);
  }
}

// Blocks of floats are summed in double, since a float stops counting ones at 2^24.
template <class T>
using Total = std::conditional_t<
    std::is_same_v<T, float>, double,
    std::conditional_t<std::is_same_v<T, std::complex<float>>, std::complex<double>, T>>;

// Uninitialized storage. An array of std::complex would be filled with zeros.
template <class T, Index Count>
class Buffer {
 public:
  std::byte* bytes() { return bytes_.data(); }
  T* data() { return reinterpret_cast<T*>(bytes()); }

 private:
  alignas(64) std::array<std::byte, Count * sizeof(T)> bytes_;
};

// Calls `function` with a value of the type in which `dtype` computes. Wrapping arithmetic gives
// the same bits for signed and unsigned integers.
template <class Function>
decltype(auto) visit_arithmetic(DType dtype, const Function& function) {
  if (dtype != accumulator_of(dtype)) fail_internal("no arithmetic in ", name_of(dtype));
  return visit_dtype(dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      return function(std::make_unsigned_t<T>{});
    } else if constexpr (is_short_float<T>) {
      return function(float{});
    } else {
      return function(T{});
    }
  });
}

// The threads to use, so that each has at least `grain` units of work.
inline int threads_for(Index work, Index grain, int threads) {
  return static_cast<int>(std::clamp<Index>(work / grain, 1, threads));
}

// With several tasks for each thread, one slow thread does not hold up the others.
inline constexpr Index tasks_per_thread = 8;

// Calls body(item) for each of many small items, which are dealt in ranges.
template <class Body>
void parallel_ranges(Index items, int threads, const Body& body) {
  const Index ranges = std::min(items, threads == 1 ? 1 : tasks_per_thread * threads);
  parallel_for(ranges, threads, [&](Index range, int) {
    const Index end = share_begin(items, ranges, range + 1);
    for (Index item = share_begin(items, ranges, range); item < end; ++item) body(item);
  });
}

inline constexpr Index element_grain = Index{1} << 15;
inline constexpr Index multiplication_grain = Index{1} << 19;

}  // namespace einfold::cpu
