// Sums of the rows of each parent's children, which stay in registers until they are whole.
#pragma once

#include "device/cpu/vector_rows.h"

namespace einfold::cpu {

// Adds `Count` vectors of `Bytes` at a time, from position i on, and moves i past them.
template <class Set, class T, Factor By, size_t Bytes, size_t Count>
EINFOLD_TARGET [[gnu::always_inline]] inline void add_fibre_vectors(const Fibres& fibres,
                                                                    Index begin, Index end, T* sums,
                                                                    Index& i) {
  using Row = RowVector<Set, T, By, Bytes>;
  constexpr Index width = Count * Row::elements;
  for (; i + width <= fibres.row.extent; i += width) {
    const T* all_a = reinterpret_cast<const T*>(fibres.a) + i;
    const T* all_b = reinterpret_cast<const T*>(fibres.b) + (By == Factor::row ? i : 0);
    typename Row::V totals[Count];  // NOLINT(*-c-arrays): std::array would lack the target
#pragma GCC unroll 8
    for (auto& total : totals) total = typename Row::V{};
    for (Index child = begin; child < end; ++child) {
      const T* a = all_a + fibres.in_a[child];
      const T* b = By == Factor::none ? a : all_b + fibres.in_b[child];
      const T weight = By == Factor::element ? *b : T{};
#pragma GCC unroll 8
      for (size_t v = 0; v < Count; ++v) totals[v] += Row::terms(a, b, weight, v * Row::elements);
    }
    if (fibres.row.c == 1) {
#pragma GCC unroll 8
      for (size_t v = 0; v < Count; ++v) {
        T* place = sums + i + (v * Row::elements);
        store<Set>(reinterpret_cast<std::byte*>(place),
                   fibres.overwrite ? totals[v] : totals[v] + Row::read(place));
      }
      continue;
    }
    Buffer<T, width> buffer;
#pragma GCC unroll 8
    for (size_t v = 0; v < Count; ++v) store<Set>(buffer.bytes() + (v * Bytes), totals[v]);
    for (Index j = 0; j < width; ++j) {
      T& sum = sums[(i + j) * fibres.row.c];
      sum = fibres.overwrite ? buffer.data()[j] : sum + buffer.data()[j];
    }
  }
}

// The sum at one position of the row.
template <class Set, class T, Factor By>
EINFOLD_TARGET [[gnu::always_inline]] inline T sum_at(const Fibres& fibres, Index begin, Index end,
                                                      Index i) {
  const T* a = reinterpret_cast<const T*>(fibres.a) + (i * fibres.row.a);
  const T* b = reinterpret_cast<const T*>(fibres.b) + (i * fibres.row.b);
  T sum{};
  for (Index child = begin; child < end; ++child) {
    sum = By == Factor::none ? add(sum, a[fibres.in_a[child]])
                             : multiply_add(a[fibres.in_a[child]], b[fibres.in_b[child]], sum);
  }
  return sum;
}

// For a row that c has.
template <class Set, class T, Factor By>
EINFOLD_TARGET void add_fibres(const Fibres& given) {
  const Fibres fibres = given;  // a copy, which the stores cannot alias
  const Axis& row = fibres.row;
  const bool is_contiguous = row.a == 1 && row.b == (By == Factor::row ? 1 : 0);
  Index begin = 0;
  const Index* in_c = fibres.in_c;
  for (const Index end : fibres.ends) {
    T* sums = reinterpret_cast<T*>(fibres.c) + *in_c++;
    Index i = 0;
    if constexpr (std::is_floating_point_v<T> || is_complex<T>) {
      constexpr size_t bytes = Set::vector_bytes;
      if (is_contiguous) {
        add_fibre_vectors<Set, T, By, bytes, 8>(fibres, begin, end, sums, i);
        add_fibre_vectors<Set, T, By, bytes, 4>(fibres, begin, end, sums, i);
        add_fibre_vectors<Set, T, By, bytes, 2>(fibres, begin, end, sums, i);
        add_fibre_vectors<Set, T, By, bytes, 1>(fibres, begin, end, sums, i);
        add_fibre_vectors<Set, T, By, 16, 1>(fibres, begin, end, sums, i);
      }
    } else if (is_contiguous && row.c == 1 && row.extent >= 16) {
      // Integers and booleans have plain loops of a fixed length, which the compiler vectorises.
      for (std::array<T, 16> totals; i + count_of(totals) <= row.extent; i += count_of(totals)) {
        for (size_t j = 0; j < totals.size(); ++j) totals[j] = fibres.overwrite ? T{} : sums[i + j];
        for (Index child = begin; child < end; ++child) {
          const T* a = reinterpret_cast<const T*>(fibres.a) + fibres.in_a[child] + i;
          const T* b = reinterpret_cast<const T*>(fibres.b) + fibres.in_b[child] + (i * row.b);
          for (size_t j = 0; j < totals.size(); ++j) {
            totals[j] = By == Factor::none
                            ? add(totals[j], a[j])
                            : multiply_add(a[j], b[By == Factor::row ? j : 0], totals[j]);
          }
        }
        std::ranges::copy(totals, sums + i);
      }
    }
    for (; i < row.extent; ++i) {
      const T sum = sum_at<Set, T, By>(fibres, begin, end, i);
      sums[i * row.c] = fibres.overwrite ? sum : add(sums[i * row.c], sum);
    }
    begin = end;
  }
}

// For a row that is summed.
template <class Set, class T, Factor By>
EINFOLD_TARGET void sum_fibres(const Fibres& given) {
  const Fibres fibres = given;
  const Axis& row = fibres.row;
  const bool is_contiguous = row.a == 1 && row.b == (By == Factor::row ? 1 : 0);
  Index child = 0;
  const Index* in_c = fibres.in_c;
  for (const Index end : fibres.ends) {
    T* sum = reinterpret_cast<T*>(fibres.c) + *in_c++;
    Total<T> total = fibres.overwrite ? T{} : *sum;
    for (; child < end; ++child) {
      const T* a = reinterpret_cast<const T*>(fibres.a) + fibres.in_a[child];
      const T* b = reinterpret_cast<const T*>(fibres.b) + fibres.in_b[child];
      T along{};
      Index i = 0;
      if constexpr (std::is_floating_point_v<T> || is_complex<T>) {
        using Wide = RowVector<Set, T, By, Set::vector_bytes>;
        const T weight = By == Factor::element ? *b : T{};
        if (is_contiguous) along = Wide::total(Wide::sum(a, b, weight, i, row.extent));
      }
      for (; i < row.extent; ++i) {
        along = By == Factor::none ? add(along, a[i * row.a])
                                   : multiply_add(a[i * row.a], b[i * row.b], along);
      }
      total = add<Total<T>>(total, along);
    }
    *sum = static_cast<T>(total);
  }
}

template <class Set, class T>
constexpr void set_fibre_functions(TileKernels& kernels) {
  using enum Factor;
  kernels.add_fibres = {add_fibres<Set, T, row>, add_fibres<Set, T, element>,
                        add_fibres<Set, T, none>};
  kernels.sum_fibres = {sum_fibres<Set, T, row>, sum_fibres<Set, T, element>,
                        sum_fibres<Set, T, none>};
}

}  // namespace einfold::cpu
