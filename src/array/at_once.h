// Small work on arrays in host memory, which runs at once: to queue it, group it and tile it would
// cost many times more than to do it. It runs the same formulas as a pass, and keeps them compiled.
#pragma once

#include <optional>

#include "array/data.h"
#include "array/functions.h"

namespace einfold::arrays {

// out = function(inputs), or the reduction of that or of the one input. Inputs are broadcast to
// `shape`. A reduction's `out` is dense, with the axes that are kept.
struct SmallStep {
  const Function* function;
  DType dtype;
  std::span<const View* const> inputs;
  const Extents& shape;
  const View& out;
  std::optional<Reduction> reduction{};
  AxisSet reduced = 0;
};

// Returns false, with nothing done, if the step is large, if an array is not in host memory, or if
// waiting steps or another thread must come first.
bool try_at_once(const SmallStep& step, const Context& context);

// Copies between views that the caller has claimed, if they are small and in host memory.
bool try_small_copy(const View& from, const View& to, const Context& context);

// out = a b, for small matrices that BLAS can read where they are. `out` is new.
bool try_small_product(const View& a, const View& b, const View& out, const Context& context);

// table[indices], for two vectors. Returns nothing also if an index is out of bounds.
std::optional<Array> try_small_take(const View& table, const View& indices, const Context& context);

}  // namespace einfold::arrays
