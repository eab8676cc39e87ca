// The compiler's vectors, for the loops that each isa_*.cpp builds with its own EINFOLD_TARGET.
//
// Only functions with that macro get the wider instructions. Each is a template on the file's own
// `Set`, a type without linkage, so the linker can never hand one to code for another processor.
#pragma once

#include <cstring>
#include <utility>

#include "device/cpu/isa.h"

#ifndef EINFOLD_TARGET
#define EINFOLD_TARGET
#endif

namespace einfold::cpu {

template <class T, size_t Count>
struct VectorOf {
  using Type [[gnu::vector_size(Count * sizeof(T))]] = T;
};

template <class T, size_t Count>
using Vector = typename VectorOf<T, Count>::Type;

// No address has to be aligned.
template <class Set, class V>
EINFOLD_TARGET [[gnu::always_inline]] inline V load(const std::byte* address) {
  V value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class Set, class V>
EINFOLD_TARGET [[gnu::always_inline]] inline void store(std::byte* address, V value) {
  std::memcpy(address, &value, sizeof value);
}

// x + i y, for vectors of interleaved complex numbers.
template <class Set, class V, size_t... Lane>
EINFOLD_TARGET [[gnu::always_inline]] inline V add_times_i(V x, V y,
                                                           std::index_sequence<Lane...> /*lanes*/) {
  return x +
         __builtin_shufflevector(-y, y, (Lane % 2 == 0 ? Lane + 1 : sizeof...(Lane) + Lane - 1)...);
}

}  // namespace einfold::cpu
