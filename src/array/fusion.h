// Steps of one shape -> one formula, with the windows through which it reads and writes.
#pragma once

#include "array/lowering.h"
#include "array/pass.h"
#include "array/step.h"

namespace einfold::arrays {

// How a reduction joins two of its partial results.
struct Fold {
  formula::Op op;
  DType dtype;  // of the accumulator: int64, uint64, float64 or complex128
  View identity;
  DType result;

  bool has_position() const { return op >= formula::Op::first_least; }

  // A value and its position are kept as the two halves of a complex128.
  DType partial_type() const { return has_position() ? DType::complex128 : dtype; }
};

struct Accumulator {
  Fold fold;
  Draft::Names words;
  int window;
  bool stays_partial = false;  // its window takes a partial result, not the final one
};

struct Fusion {
  Draft draft{};
  Extents shape{};
  AxisSet reduced = 0;
  std::vector<Window> windows{};
  std::vector<Accumulator> accumulators{};
};

// Stores only the results for which is_wanted() holds. Any two views of a written base must be
// aligned or disjoint, or else the reads must come first and the written window be delayed.
Fusion fuse(std::span<const Step> steps, const std::function<bool(const ArrayData&)>& is_wanted);

// Joins partial results along the reduced axes, on which `target` has the stride 0.
Fusion fuse_partials(const Fold& fold, const View& partials, AxisSet reduced, const View& target);

// The identity element of the fold, in the type of its partial results.
View partial_identity(const Fold& fold);

// Emits the store of a reduction's result. Call after all other instructions are in the draft.
void store_accumulator(Draft& draft, const Accumulator& accumulator, bool is_partial);

}  // namespace einfold::arrays
