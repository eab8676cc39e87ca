// Moves between memory and lanes, and between types of lanes.
#include <bit>
#include <cmath>
#include <cstring>

#include "device/cpu/lanes/compiled.h"

namespace einfold::cpu {
namespace {

// A shorter row is not worth the start of a vector loop.
constexpr Index least_vector_row = 12;

template <class T, Index Parts, bool Loads>
void move_rows(const LaneMove move) {
  constexpr Index size = sizeof(T);
  auto* real = reinterpret_cast<T*>(move.lanes);
  auto* imag = reinterpret_cast<T*>(move.imaginary_lanes);
  for (Index row = 0; row < move.rows; ++row) {
    auto* memory = reinterpret_cast<T*>(move.memory + (row * move.row_stride));
    const Index first = row * move.count;
    const auto move_one = [&](Index i, Index at) {
      Loads ? real[first + i] = memory[at] : memory[at] = real[first + i];
      if (Parts == 2) Loads ? imag[first + i] = memory[at + 1] : memory[at + 1] = imag[first + i];
    };
    const auto move_vectors = [&](Index stride) {
      EINFOLD_EACH_LANE
      for (Index i = 0; i < move.count; ++i) move_one(i, i * stride);
    };
    const bool is_long = move.count >= least_vector_row;
    if (is_long && move.stride == size * Parts) {
      if (Parts == 2) {
        move_vectors(2);
      } else {
        std::memmove(Loads ? real + first : memory, Loads ? memory : real + first,
                     move.count * size);
      }
    } else if (is_long && Loads && move.stride == 0) {
      std::fill_n(real + first, move.count, T{memory[0]});
      if (Parts == 2) std::fill_n(imag + first, move.count, T{memory[1]});
    } else if (is_long && Loads && Parts == 1 && move.stride == -size) {
      move_vectors(-1);
    } else {
      for (Index i = 0; i < move.count; ++i) move_one(i, i * (move.stride / size));
    }
  }
}

template <class T, Index Parts, bool Loads>
MoveLoop rows_loop(Index bytes) {
  return compiled<LaneMove>(bytes, [](const LaneMove& move) { move_rows<T, Parts, Loads>(move); });
}

// The difference between the exponents of a float32 and of a float16, in a float32's bits.
constexpr std::uint32_t half_bias = (127U - 15U) << 23U;

// A subnormal float16 has the last digit of the float32 numbers from 0.5 to 1.
constexpr auto one_half = std::bit_cast<std::uint32_t>(0.5F);

std::uint32_t widen_half(std::uint32_t half) {
  const std::uint32_t size = half & 0x7FFFU;
  const std::uint32_t normal = (size << 13U) + (size >= 0x7C00U ? 2 * half_bias : half_bias);
  const auto subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(one_half + size) - 0.5F);
  return (size < 0x400U ? subnormal : normal) | ((half ^ size) << 16U);
}

std::uint32_t narrow_to_half(std::uint32_t single) {
  const std::uint32_t size = single & 0x7FFFFFFFU;
  const auto subnormal = std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) - one_half;
  const std::uint32_t normal = std::min((size - half_bias) >> 13U, 0x7C00U);
  const std::uint32_t number = size < half_bias + (1U << 23U) ? subnormal : normal;
  return (size > 0x7F800000U ? 0x7E00U : number) | ((single ^ size) >> 16U);
}

}  // namespace

LaneLoop conversion_loop(DType from, DType to, Index vector_bytes) {
  using Half = std::uint16_t;
  using Single = std::uint32_t;
  const auto widening = [&](auto loop) {
    return each_lane<Single, Half, Half>(vector_bytes, loop);
  };
  const auto narrowing = [&](auto loop) {
    return each_lane<Half, Single, Half>(vector_bytes, loop);
  };
  if (from == DType::float16) return widening([](Half x, Half, Half) { return widen_half(x); });
  if (from == DType::bfloat16) return widening([](Single x, Half, Half) { return x << 16U; });
  if (to == DType::float16)
    return narrowing([](Single x, Half, Half) { return narrow_to_half(x); });
  if (to == DType::bfloat16) return narrowing([](Single x, Half, Half) { return x >> 16U; });
  return visit_lane(from, [&]<class From>(From) {
    const auto loop = [&]<class To>(To) {
      return each_lane<To, From, From>(vector_bytes, [](From x, From, From) { return x; });
    };
    if constexpr (std::is_integral_v<From>) {
      if (to < DType::float32) return visit_size(size_of(to), loop);
    }
    return to == DType::float32 ? loop(float{}) : loop(double{});
  });
}

MoveLoop move_loop(Index size, bool has_parts, bool loads, Index vector_bytes) {
  return visit_size(size, [&]<class T>(T) {
    if constexpr (sizeof(T) >= 4) {
      if (has_parts)
        return loads ? rows_loop<T, 2, true>(vector_bytes) : rows_loop<T, 2, false>(vector_bytes);
    }
    return loads ? rows_loop<T, 1, true>(vector_bytes) : rows_loop<T, 1, false>(vector_bytes);
  });
}

MoveLoop position_loop(Index vector_bytes) {
  return compiled<LaneMove>(vector_bytes, [](const LaneMove move) {
    auto* lanes = reinterpret_cast<Index*>(move.lanes);
    for (Index row = 0; row < move.rows; ++row, lanes += move.count) {
      Index position = reinterpret_cast<std::intptr_t>(move.memory) + (row * move.row_stride);
      for (Index i = 0; i < move.count; ++i, position += move.stride) lanes[i] = position;
    }
  });
}

}  // namespace einfold::cpu
