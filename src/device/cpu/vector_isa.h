// Fills an Isa with the loops for a `Set`, which gives a name, vector_bytes and registers.
#pragma once

#include <bit>

#include "device/cpu/vector_fibres.h"
#include "device/cpu/vector_moves.h"
#include "device/cpu/vector_rows.h"
#include "device/cpu/vector_tiles.h"

namespace einfold::cpu {

// Calls visit<i>() for each i below Count.
template <size_t Count, class Visit>
constexpr void for_each_constant(const Visit& visit) {
  [&]<size_t... I>(std::index_sequence<I...>) {
    (visit.template operator()<I>(), ...);
  }(std::make_index_sequence<Count>{});
}

template <class Set, class Real, size_t Parts>
constexpr TileKernels make_tile_kernels() {
  // Three quarters of the registers hold sums, and the rest a's vectors and b's element.
  constexpr size_t columns = Set::registers / 4 / Parts;
  constexpr size_t lanes = Set::vector_bytes / sizeof(Real);
  TileKernels kernels{.vector_rows = lanes / Parts, .columns = columns};
  for_each_constant<max_tile_vectors * columns>([&]<size_t I>() {
    kernels.multiply[I / columns][I % columns] =
        multiply_tile<Set, Real, Parts, (I / columns) + 1, (I % columns) + 1>;
  });
  for_each_constant<std::bit_width(lanes)>([&]<size_t I>() {
    kernels.add[std::countr_zero(sizeof(Real)) + I] = add_pieces<Set, Real, size_t{1} << I>;
  });
  using Element = std::conditional_t<Parts == 2, std::complex<Real>, Real>;
  set_row_functions<Set, Element>(kernels);
  set_fibre_functions<Set, Element>(kernels);
  return kernels;
}

template <class Set, class Lane, size_t Width>
constexpr void add_transposes(Isa& isa) {
  constexpr size_t bytes = Width * sizeof(Lane);
  for_each_constant<4>([&]<size_t I>() {
    if constexpr (I > 0 && (bytes << I) >= 16 && (bytes << I) <= Set::vector_bytes) {
      isa.transpose[std::countr_zero(bytes)][I] =
          transpose_squares<Set, Lane, Width, size_t{1} << I>;
    }
  });
}

template <class Set>
constexpr Isa make_isa() {
  Isa isa{.name = Set::name,
          .vector_bytes = Set::vector_bytes,
          .float32 = make_tile_kernels<Set, float, 1>(),
          .float64 = make_tile_kernels<Set, double, 1>(),
          .complex64 = make_tile_kernels<Set, float, 2>(),
          .complex128 = make_tile_kernels<Set, double, 2>()};
  for_each_constant<std::tuple_size_v<MovesBySize>>(
      [&]<size_t I>() { isa.copy[I] = copy_pieces<Set, size_t{1} << I>; });
  add_transposes<Set, float, 1>(isa);
  add_transposes<Set, double, 1>(isa);
  add_transposes<Set, double, 2>(isa);
  return isa;
}

}  // namespace einfold::cpu
