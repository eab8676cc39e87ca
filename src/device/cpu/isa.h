// The innermost loops, built once for each instruction set, and the choice among those sets.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "base/axes.h"

namespace einfold::cpu {

inline constexpr Index line_bytes = 64;

// A pair of offsets in bytes.
struct Move {
  Index from = 0, to = 0;
};

// Moves one piece for each sum of an inner and an outer offset.
struct MoveLists {
  std::span<const Move> inner;
  std::span<const Move> outer;
};
using MoveFunction = void (*)(const std::byte* source, std::byte* target, const MoveLists& lists);

// The product of two packed panels, which stays in registers until it is whole. Steps are in bytes.
struct Tile {
  Index depth;
  const std::byte* a;
  Index a_step;
  const std::byte* b;
  Index b_step;
  std::byte* c;
  const Move* vectors;  // `to` is the place in c of each vector of rows
  const Move* columns;  // and of each column
  bool accumulate;
};
using TileFunction = void (*)(const Tile& tile);

// Products of rows of `length` elements, for work with too little reuse to fill a tile.
struct Rows {
  struct Start {
    Index a, b, sums;  // in elements
  };
  std::span<const Start> starts;
  Index length;
  const std::byte* a;
  const std::byte* b;
  std::byte* sums;
  bool overwrite;  // the sums hold nothing yet, and each gets one term
};
using RowFunction = void (*)(const Rows& rows);

// Such rows for the children of some parents, summed for each parent. Offsets are in elements.
struct Fibres {
  std::span<const Index> ends{};  // of each parent's children
  const Index* in_a = nullptr;    // for each child
  const Index* in_b = nullptr;
  const Index* in_c = nullptr;  // for each parent
  Axis row{};
  const std::byte* a = nullptr;
  const std::byte* b = nullptr;
  std::byte* c = nullptr;
  bool overwrite = false;
};
using FibreFunction = void (*)(const Fibres& fibres);

// What multiplies a row of a: a row of b, one element of b, or nothing.
enum class Factor : std::uint8_t { row, element, none };

inline constexpr int max_tile_vectors = 3;
inline constexpr int max_tile_columns = 8;
inline constexpr Index max_vector_bytes = 64;

// Indexed by the base-2 logarithm of a piece's bytes.
using MovesBySize = std::array<MoveFunction, 7>;

struct TileKernels {
  Index vector_rows = 0;
  Index columns = 0;
  // [vectors - 1][columns - 1]
  std::array<std::array<TileFunction, max_tile_columns>, max_tile_vectors> multiply{};
  MovesBySize add{};
  // Indexed by Factor. add_rows adds a row of products to a row of sums, and sum_rows to one sum.
  std::array<RowFunction, 3> add_rows{}, sum_rows{};
  std::array<FibreFunction, 3> add_fibres{}, sum_fibres{};
};

struct Isa {
  std::string_view name;
  Index vector_bytes = 0;
  MovesBySize copy{};
  // [log2 of an element's bytes][log2 of the square's side], null where there is none. A square
  // takes `side` entries of each list: row i is read at from[i], and column i written at to[i].
  std::array<std::array<MoveFunction, 4>, 5> transpose{};
  TileKernels float32, float64, complex64, complex128;
};

// The instruction sets that this processor can run, the widest first.
std::span<const Isa* const> supported_isas();

// The widest supported set, or the one that the variable EINFOLD_CPU_ISA names.
const Isa& chosen_isa();

const Isa& baseline_isa();
const Isa& avx2_isa();
const Isa& avx512_isa();

}  // namespace einfold::cpu
