#include "device/cpu/tile_kernels.h"

#include <bit>

#include "device/cpu/arithmetic.h"
#include "device/cpu/vector_fibres.h"

namespace einfold::cpu {
namespace {

// Integers and booleans have plain loops of a fixed length, which the compiler vectorises.
template <class T>
struct PlainTiles {
  static constexpr size_t rows = max_vector_bytes / sizeof(T);

  template <size_t Vectors>
  static void multiply(const Tile& tile) {
    std::array<T, Vectors * rows> sums{};
    for (Index k = 0; k < tile.depth; ++k) {
      const auto* a = reinterpret_cast<const T*>(tile.a + (k * tile.a_step));
      const T weight = *reinterpret_cast<const T*>(tile.b + (k * tile.b_step));
      for (size_t i = 0; i < sums.size(); ++i) sums[i] = multiply_add(a[i], weight, sums[i]);
    }
    for (size_t v = 0; v < Vectors; ++v) {
      auto* c = reinterpret_cast<T*>(tile.c + tile.columns->to + tile.vectors[v].to);
      for (size_t i = 0; i < rows; ++i) {
        c[i] = tile.accumulate ? add(c[i], sums[(v * rows) + i]) : sums[(v * rows) + i];
      }
    }
  }

  static void add_elements(const std::byte* source, std::byte* target, const MoveLists& lists) {
    for (const Move outer : lists.outer) {
      for (const Move inner : lists.inner) {
        T& sum = *reinterpret_cast<T*>(target + outer.to + inner.to);
        sum = add(sum, *reinterpret_cast<const T*>(source + outer.from + inner.from));
      }
    }
  }

  static constexpr TileKernels make() {
    TileKernels kernels{rows, 1, {{{multiply<1>}, {multiply<2>}, {multiply<3>}}}};
    kernels.add[std::countr_zero(sizeof(T))] = add_elements;
    set_row_functions<PlainTiles, T>(kernels);
    set_fibre_functions<PlainTiles, T>(kernels);
    return kernels;
  }
};

}  // namespace

const TileKernels& tile_kernels(const Isa& isa, DType dtype) {
  return *visit_arithmetic(dtype, [&]<class T>(T) -> const TileKernels* {
    if constexpr (is_complex<T>) {
      return dtype == DType::complex64 ? &isa.complex64 : &isa.complex128;
    } else if constexpr (std::is_floating_point_v<T>) {
      return dtype == DType::float32 ? &isa.float32 : &isa.float64;
    } else {
      static constexpr TileKernels plain = PlainTiles<T>::make();
      return &plain;
    }
  });
}

}  // namespace einfold::cpu
