// Products of contiguous rows, added to a row of sums or summed along the row.
#pragma once

#include "device/cpu/arithmetic.h"
#include "device/cpu/vector.h"

namespace einfold::cpu {

// A vector of `Bytes` of the floating-point type T, real or complex.
template <class Set, class T, Factor By, size_t Bytes>
struct RowVector {
  using Real = decltype(std::real(T{}));
  using V = Vector<Real, Bytes / sizeof(Real)>;
  static constexpr Index elements = Bytes / sizeof(T);
  static constexpr std::make_index_sequence<Bytes / sizeof(Real)> lanes{};

  EINFOLD_TARGET [[gnu::always_inline]] static V read(const T* address) {
    return load<Set, V>(reinterpret_cast<const std::byte*>(address));
  }

  template <size_t Part, size_t... Lane>
  EINFOLD_TARGET [[gnu::always_inline]] static V spread(V x, std::index_sequence<Lane...>) {
    return __builtin_shufflevector(x, x, (Lane - (Lane % 2) + Part)...);
  }

  // The terms from position i on. `weight` is b's one element, where it has no row.
  EINFOLD_TARGET [[gnu::always_inline]] static V terms(const T* a, const T* b, T weight, Index i) {
    const V x = read(a + i);
    if constexpr (By == Factor::none) {
      return x;
    } else if constexpr (!is_complex<T>) {
      return By == Factor::row ? x * read(b + i) : x * weight;
    } else if constexpr (By == Factor::row) {
      const V y = read(b + i);
      return add_times_i<Set>(x * spread<0>(y, lanes), x * spread<1>(y, lanes), lanes);
    } else {
      return add_times_i<Set>(x * weight.real(), x * weight.imag(), lanes);
    }
  }

  // Each of these two takes the whole vectors from position i on, and moves i past them.
  EINFOLD_TARGET [[gnu::always_inline]] static void add_to(T* sums, const T* a, const T* b,
                                                           T weight, Index& i, Index length,
                                                           bool overwrite) {
    for (; i + elements <= length; i += elements) {
      const V added = terms(a, b, weight, i);
      store<Set>(reinterpret_cast<std::byte*>(sums + i),
                 overwrite ? added : read(sums + i) + added);
    }
  }

  EINFOLD_TARGET [[gnu::always_inline]] static V sum(const T* a, const T* b, T weight, Index& i,
                                                     Index length) {
    // Every instruction set has as many running sums, so that none rounds worse than another.
    constexpr Index count = Bytes == Set::vector_bytes ? 128 / Bytes : 2;
    std::array<V, count> sums{};
    for (; i + (count * elements) <= length; i += count * elements) {
#pragma GCC unroll 8
      for (Index k = 0; k < count; ++k) sums[k] += terms(a, b, weight, i + (k * elements));
    }
    for (; i + elements <= length; i += elements) sums[0] += terms(a, b, weight, i);
#pragma GCC unroll 8
    for (Index k = count - 1; k > 0; --k) sums[(k - 1) / 2] += sums[k];
    return sums[0];
  }

  EINFOLD_TARGET [[gnu::always_inline]] static T total(V x) {
    const auto* bytes = reinterpret_cast<const std::byte*>(&x);
    if constexpr (elements == 1) {
      return T(x[0], x[1]);
    } else if constexpr (Bytes == 2 * sizeof(Real)) {
      return x[0] + x[1];
    } else {
      using Half = RowVector<Set, T, By, Bytes / 2>;
      return Half::total(load<Set, typename Half::V>(bytes) +
                         load<Set, typename Half::V>(bytes + (Bytes / 2)));
    }
  }
};

template <class Set, class T, Factor By, bool SumsAlong>
EINFOLD_TARGET void multiply_rows(const Rows& rows) {
  const Index length = rows.length;
  const bool overwrite = rows.overwrite;
  for (const Rows::Start& start : rows.starts) {
    const T* a = reinterpret_cast<const T*>(rows.a) + start.a;
    const T* b = reinterpret_cast<const T*>(rows.b) + start.b;
    T* sums = reinterpret_cast<T*>(rows.sums) + start.sums;
    const T weight = By == Factor::element ? *b : T{};
    T along{};
    Index i = 0;
    if constexpr (std::is_floating_point_v<T> || is_complex<T>) {
      using Wide = RowVector<Set, T, By, Set::vector_bytes>;
      using Narrow = RowVector<Set, T, By, 16>;
      if constexpr (SumsAlong) {
        along = Wide::total(Wide::sum(a, b, weight, i, length));
        if (i < length) along += Narrow::total(Narrow::sum(a, b, weight, i, length));
      } else {
        Wide::add_to(sums, a, b, weight, i, length, overwrite);
        Narrow::add_to(sums, a, b, weight, i, length, overwrite);
      }
    }
    for (; i < length; ++i) {
      T& sum = SumsAlong ? along : sums[i];
      if (overwrite) sum = T{};
      sum = By == Factor::none ? add(sum, a[i])
                               : multiply_add(a[i], By == Factor::row ? b[i] : weight, sum);
    }
    if constexpr (SumsAlong) *sums = add(*sums, along);
  }
}

template <class Set, class T>
constexpr void set_row_functions(TileKernels& kernels) {
  using enum Factor;
  kernels.add_rows = {multiply_rows<Set, T, row, false>, multiply_rows<Set, T, element, false>,
                      multiply_rows<Set, T, none, false>};
  kernels.sum_rows = {multiply_rows<Set, T, row, true>, multiply_rows<Set, T, element, true>,
                      multiply_rows<Set, T, none, true>};
}

}  // namespace einfold::cpu
