// The loops that a formula's steps run on a block of positions, called its lanes. A lane is an
// integer of any width, a float32 or a float64. Each function here picks the loop for the
// instruction set whose vectors have `vector_bytes`.
#pragma once

#include <array>

#include "base/formula.h"
#include "base/sizes.h"

namespace einfold::cpu {

// An elementwise loop takes this many bytes of its narrowest type at a time. So it may run past
// the count, to the end of that group of lanes.
inline constexpr Index group_bytes = 64;

// No block has more bytes in a register, so a row's sum of 16-bit integers fits 32 bits.
inline constexpr Index block_bytes = 16 * KiB;

struct Lanes {
  const std::byte* data;
  Index step;  // 1, or 0 if all lanes are equal and one group serves for all
};

struct LaneWork {
  Lanes a, b, a2, b2;
  std::byte* out;  // it may be an argument of the same type
  std::byte* out2;
  Index count;
  Index length;  // of each of the `count` rows that a row loop folds
  formula::Op op;
  formula::Type type;
  void* function;  // of the C library
};

// Rows between memory and lanes. Strides are in bytes.
struct LaneMove {
  std::byte* memory;
  Index stride, count;
  Index row_stride, rows;
  std::byte* lanes;
  std::byte* imaginary_lanes;
};

using LaneLoop = void (*)(const LaneWork&);
using MoveLoop = void (*)(const LaneMove&);

struct Arithmetic {
  LaneLoop loop = nullptr;  // null if the operation has no vector loop in this type
  void* function = nullptr;
  LaneLoop correction = nullptr;  // if there is one, it follows, with the result as its `a2`
};

// out = op(a, b). Comparisons give bytes of 0 or 1, and select takes those as `a`.
Arithmetic arithmetic_loop(formula::Op op, DType dtype, Index vector_bytes);

// Any operation, one lane at a time, on lanes of the instruction's own type.
void compute_one_by_one(const LaneWork& work);

// Floats become only floats. A 16-bit float pairs with a float32 that holds it exactly.
LaneLoop conversion_loop(DType from, DType to, Index vector_bytes);

// `size` is that of a lane. With `has_parts`, an element is two of those.
MoveLoop move_loop(Index size, bool has_parts, bool loads, Index vector_bytes);

// Loads each element's own address, as an int64.
MoveLoop position_loop(Index vector_bytes);

// out[row] = op(out[row], the row's lanes of b), with out2 and b2 for pairs. The least and the
// greatest keep `dtype`, and all else has 64 bits. Lanes of bool are bytes of 0 or 1. Positions
// with the step 0 are two words: the first position of every row, and the rise from lane to lane.
LaneLoop row_fold_loop(formula::Op op, DType dtype, Index vector_bytes);

// out[row] += the sum of b * b2 in the row, rounded as if the products were summed by the above.
LaneLoop row_product_loop(DType dtype, Index vector_bytes);

// (out, out2) = op((out, out2), (b, b2)) in each lane, for first_least and first_greatest.
LaneLoop first_best_loop(formula::Op op, DType dtype, Index vector_bytes);

}  // namespace einfold::cpu
