// A loop nest around a piece of the tree.
#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "base/dtype.h"
#include "expr/expression.h"

namespace einfold {

struct Loop {
  Label label;
  Index extent;
  Index block;

  Index count() const { return ceil_div(extent, block); }
};

// Loops over the result's labels come first, and one position of them is a *unit*. The summed loops
// inside accumulate on the device, so every tile of the result is written once, and by one device.
struct Tiling {
  std::vector<Loop> loops{};  // outermost first
  int output_loops = 0;
  bool pipelined = true;  // streamed tiles have two slots, so that copies overlap kernels

  // A larger intermediate is recomputed for each use, and not kept while inner loops run.
  double max_hoisted_bytes = HUGE_VAL;

  // The product of the counts of the loops [begin, end).
  double positions(int begin, int end) const {
    double product = 1;
    for (int i = begin; i < end; ++i) product *= static_cast<double>(loops[i].count());
    return product;
  }
  double units() const { return positions(0, output_loops); }
  double iterations() const { return positions(0, count_of(loops)); }

  // Integer counts. Only for a nest that is to be run, since a forecast's counts can overflow.
  Index unit_count() const { return exact_positions(0, output_loops); }
  Index unit_length() const { return exact_positions(output_loops, count_of(loops)); }

  Index exact_positions(int begin, int end) const {
    Index product = 1;
    for (int i = begin; i < end; ++i) product *= loops[i].count();
    return product;
  }
};

// Loops with blocks of 1. The output's labels must come first.
inline Tiling slice_loops(const Expression& expression, const Labels& sliced) {
  Tiling tiling;
  for (const Label label : sliced) {
    tiling.loops.push_back({label, expression.extents[label], 1});
    if (has(expression.output.labels, label)) ++tiling.output_loops;
  }
  return tiling;
}

// A sum in single precision over more tiles or slices than this is kept in double precision. Each
// addition in single precision can lose 6e-8 of the sum, and equal terms all lose the same way.
inline constexpr double most_narrow_terms = 16;

// The type in which a sum of this many tiles is kept.
inline DType sum_type(DType work_type, double terms) {
  if (terms <= most_narrow_terms) return work_type;
  if (work_type == DType::float32) return DType::float64;
  return work_type == DType::complex64 ? DType::complex128 : work_type;
}

// What a piece's tiling has to respect.
struct Limits {
  Index memory = size_limit;

  // Host memory for partial results, which lets devices share the summed loops of one unit.
  Index partial_bytes = 0;

  // Set when the result overwrites an input: the only labels of the result that may be looped. Each
  // tile of the result is then complete before it is written.
  std::optional<Labels> in_place{};

  // Sliced labels get blocks of 1 and keep this order, outermost among the output loops and among
  // the summed loops. Other labels are then looped only if the piece would not fit otherwise.
  Labels sliced{};

  bool widens_sums = false;          // whether sum_type() applies
  bool keeps_operand_types = false;  // as in the Job
};

}  // namespace einfold
