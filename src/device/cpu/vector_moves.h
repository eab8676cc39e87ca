// Copies, additions and in-register transposes of small pieces at listed offsets.
#pragma once

#include <utility>

#include "device/cpu/vector.h"

namespace einfold::cpu {

template <class Set, size_t Bytes>
EINFOLD_TARGET void copy_pieces(const std::byte* source, std::byte* target,
                                const MoveLists& lists) {
  constexpr size_t part = Bytes < Set::vector_bytes ? Bytes : Set::vector_bytes;
  using Part = Vector<unsigned char, part>;
  const std::span<const Move> inner = lists.inner;
  for (const Move outer : lists.outer) {
    const std::byte* from = source + outer.from;
    std::byte* to = target + outer.to;
#pragma GCC unroll 4
    for (const Move move : inner) {
#pragma GCC unroll 4
      for (size_t i = 0; i < Bytes; i += part) {
        store<Set>(to + move.to + i, load<Set, Part>(from + move.from + i));
      }
    }
  }
}

template <class Set, class Real, size_t Count>
EINFOLD_TARGET void add_pieces(const std::byte* source, std::byte* target, const MoveLists& lists) {
  using Piece = std::conditional_t<Count == 1, Real, Vector<Real, Count>>;
  const std::span<const Move> inner = lists.inner;
  for (const Move outer : lists.outer) {
    for (const Move move : inner) {
      std::byte* to = target + outer.to + move.to;
      store<Set>(to, load<Set, Piece>(to) + load<Set, Piece>(source + outer.from + move.from));
    }
  }
}

// Exchanges the odd blocks of `Block` lanes in x with the even ones in y.
template <class Set, size_t Block, class V, size_t... Lane>
EINFOLD_TARGET [[gnu::always_inline]] inline void exchange(V& x, V& y,
                                                           std::index_sequence<Lane...> /*lanes*/) {
  constexpr size_t count = sizeof...(Lane);
  const V even =
      __builtin_shufflevector(x, y, ((Lane & Block) == 0 ? Lane : count + Lane - Block)...);
  y = __builtin_shufflevector(x, y, ((Lane & Block) == 0 ? Lane + Block : count + Lane)...);
  x = even;
}

// Transposes 2 x 2 blocks of every size from `Distance` elements down to one.
template <class Set, size_t Width, size_t Side, size_t Distance, class V>
EINFOLD_TARGET [[gnu::always_inline]] inline void transpose_rows(V* rows) {
#pragma GCC unroll 8
  for (size_t i = 0; i < Side; ++i) {
    if ((i & Distance) != 0) continue;
    exchange<Set, Width * Distance>(rows[i], rows[i + Distance],
                                    std::make_index_sequence<Width * Side>{});
  }
  if constexpr (Distance > 1) transpose_rows<Set, Width, Side, Distance / 2>(rows);
}

// An element is `Width` lanes. Shuffles leave every bit as it is, so the lanes' type is no matter.
template <class Set, class Lane, size_t Width, size_t Side>
EINFOLD_TARGET void transpose_squares(const std::byte* source, std::byte* target,
                                      const MoveLists& lists) {
  using Row = Vector<Lane, Width * Side>;
  const Move* const end = lists.inner.data() + lists.inner.size();
  for (size_t step = 0; step < lists.outer.size(); step += Side) {
    const Move* outer = &lists.outer[step];
    for (const Move* inner = lists.inner.data(); inner != end; inner += Side) {
      Row rows[Side];  // NOLINT(*-c-arrays): std::array would be built without the target
#pragma GCC unroll 8
      for (size_t i = 0; i < Side; ++i) {
        rows[i] = load<Set, Row>(source + outer[i].from + inner[i].from);
      }
      transpose_rows<Set, Width, Side, Side / 2>(rows);
#pragma GCC unroll 8
      for (size_t i = 0; i < Side; ++i) store<Set>(target + outer[i].to + inner[i].to, rows[i]);
    }
  }
}

}  // namespace einfold::cpu
