// A range of a job's slices, and the iterations of a loop nest that compute them.
#pragma once

#include <algorithm>

#include "base/span.h"

namespace einfold {

// Slices are numbered in C order over the caller's sliced labels, output labels first. In a nest,
// the sliced labels are outermost among the output loops, and outermost among the summed loops.
struct SliceRange {
  Span slices;
  Index output_slices = 1;
  Index summed_slices = 1;

  // The units that contain any slice of the range, in a nest of `count` units.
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
