// The register-blocked product of a panel of a and a panel of b.
#pragma once

#include <utility>

#include "device/cpu/vector.h"

namespace einfold::cpu {

// A complex element has two `Parts`. The real and imaginary parts of b then act as two real
// columns, so the loop is the same, and the two are joined only as they are stored.
template <class Set, class Real, size_t Parts, size_t Vectors, size_t Columns>
EINFOLD_TARGET void multiply_tile(const Tile& tile) {
  constexpr size_t lanes = Set::vector_bytes / sizeof(Real);
  using V = Vector<Real, lanes>;
  // NOLINTBEGIN(*-c-arrays): std::array would be built without the target
  V sums[Columns * Parts][Vectors];
  V rows[Vectors];
  // NOLINTEND(*-c-arrays)
#pragma GCC unroll 24
  for (size_t i = 0; i < Columns * Parts * Vectors; ++i) sums[i / Vectors][i % Vectors] = V{};

  const std::byte* a = tile.a;
  const std::byte* b = tile.b;
  for (Index left = tile.depth; left > 0; --left, a += tile.a_step, b += tile.b_step) {
#pragma GCC unroll 3
    for (size_t i = 0; i < Vectors; ++i) rows[i] = load<Set, V>(a + (i * sizeof(V)));
#pragma GCC unroll 8
    for (size_t j = 0; j < Columns * Parts; ++j) {
      const Real weight = load<Set, Real>(b + (j * sizeof(Real)));
#pragma GCC unroll 3
      for (size_t i = 0; i < Vectors; ++i) sums[j][i] += rows[i] * weight;
    }
  }

  const Tile target = tile;  // a copy, which the stores cannot alias
#pragma GCC unroll 8
  for (size_t j = 0; j < Columns; ++j) {
    std::byte* column = target.c + target.columns[j].to;
#pragma GCC unroll 3
    for (size_t i = 0; i < Vectors; ++i) {
      V sum = sums[j * Parts][i];
      if constexpr (Parts == 2) {
        sum = add_times_i<Set>(sum, sums[(j * Parts) + 1][i], std::make_index_sequence<lanes>{});
      }
      std::byte* place = column + target.vectors[i].to;
      store<Set>(place, target.accumulate ? sum + load<Set, V>(place) : sum);
    }
  }
}

}  // namespace einfold::cpu
