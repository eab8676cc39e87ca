// What a device's array kernel runs: a short program for a register machine, at every position of
// some axes. It is plain data, small enough to be a GPU kernel's argument.
#pragma once

#include <cstddef>
#include <cstdint>

#include "einfold/dtype.hpp"
#include "einfold/plugin.h"

namespace einfold::formula {

// What a register holds. Narrower integers and booleans are widened, and 16-bit floats are singles.
// A complex number takes two registers of reals.
enum class Type : std::uint8_t { integer, natural, single, real, complex };

// clang-format off
enum class Op : std::uint8_t {
  load,      // part `a2` of operand `b2`; a complex element has two parts
  store,     // `a`, to part `a2` of operand `b2`
  position,  // the offset of operand `b2` itself
  copy,
  select,    // b if a, else a2
  random,    // 64 bits for the counter (a, a2) and the key b
  to_integer, to_single, to_real, round_to_float16, round_to_bfloat16,
  less, less_equal, equal, not_equal, signbit,
  add, subtract, multiply, divide, floor_divide, remainder, fmod, power,
  scaled_multiply,  // the product, but for a power of `product_scale` that keeps it in range
  minimum, maximum, fmin, fmax,
  bit_and, bit_or, bit_xor, shift_left, shift_right,
  negative, absolute, sign, floor, ceil, trunc, rint,
  sqrt, cbrt, exp, exp2, expm1, log, log2, log10, log1p,
  sin, cos, tan, asin, acos, atan, sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc,
  atan2, hypot, copysign, nextafter, logaddexp,
  first_least, first_greatest  // of two pairs of a value and its position
};
// clang-format on

using Word = std::uint64_t;

inline constexpr int product_scale_bits = 600;
inline constexpr double product_scale = 0x1p600;

inline constexpr int most_registers = 40;
inline constexpr int most_constants = 48;
inline constexpr int most_instructions = 168;
inline constexpr int most_operands = 24;
inline constexpr int most_axes = 8;
inline constexpr std::int64_t most_positions = std::int64_t{1} << 30;

// The register for a result that only the next instruction reads. Constants have the numbers above.
inline constexpr std::uint8_t passing = most_registers;
inline constexpr std::uint8_t first_constant = passing + 1;

// out = op(a, b), or (out, out2) = op((a, a2), (b, b2)). `type` is that of the arguments.
struct alignas(8) Instruction {
  Op op;
  Type type;
  std::uint8_t out, out2, a, b, a2, b2;
};

// NOLINTBEGIN(modernize-avoid-c-arrays): GPU code cannot call std::array's members.
struct Operand {
  std::byte* data;  // for Op::position, the offset itself
  std::int64_t strides[most_axes];
  std::int32_t part_stride;  // from one part's result of a reduction to the next
  DType dtype;
  bool is_written;
};

// The kept axes come first, and then the reduced ones; each kind begins with its fastest.
//
// The code has four sections. The first sets the accumulators. The body and the folds then run at
// each position, and a fold is `accumulator = op(accumulator, b)`. A kernel may keep many copies of
// the accumulators, and joins them by the same folds. The last section stores them, once for each
// kept position and each part of the reduced positions.
struct Sweep {
  Instruction code[most_instructions];
  Word constants[most_constants];
  Operand operands[most_operands];
  std::uint32_t extents[most_axes];
  std::uint32_t kept_positions, reduced_positions, parts;
  std::int32_t kept_axes, axes;
  std::int32_t body, folds, results, end;  // where the sections begin, and the last ends
  std::int32_t registers, constant_count, operand_count;
  std::int32_t threads;
  bool reduced_is_faster;  // neighbours in memory are along a reduced axis
};
// NOLINTEND(modernize-avoid-c-arrays)

static_assert(sizeof(Sweep) <= 4032, "a GPU kernel's arguments may take 4 KiB");

}  // namespace einfold::formula

struct einfold_array_table {  // NOLINT(readability-identifier-naming): plugin.h declares it.
  // The sweep is read before this returns.
  int (*launch)(void* queue, const einfold::formula::Sweep* sweep);
};
