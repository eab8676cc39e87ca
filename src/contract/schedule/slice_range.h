// A range of a job's slices, and the iterations of a loop nest that compute them.
#pragma once

#include <algorithm>

#include "base/span.h"

namespace einfold {

// Slices are numbered in C order over the caller's sliced labels, those of the output first. In a
// nest, those labels are the outermost of the output's loops and of the summed ones.
struct SliceRange {
  Span slices;
  Index output_slices = 1;
  Index summed_slices = 1;

  // Of a nest's `count` units, those that have any of the slices.
  Span units(Index count) const {
    if (slices.empty()) return {};
    const Index each = count / output_slices;
    return {slices.begin / summed_slices * each, ceil_div(slices.end, summed_slices) * each};
  }

  // The iterations of one unit, counted from its first, that belong to the slices.
  Span within(Index unit, Index count, Index unit_length) const {
    const Index first = unit / (count / output_slices) * summed_slices;
    const auto iteration = [&](Index slice) {
      return std::clamp<Index>(slice - first, 0, summed_slices) * (unit_length / summed_slices);
    };
    return {iteration(slices.begin), iteration(slices.end)};
  }
};

}  // namespace einfold
