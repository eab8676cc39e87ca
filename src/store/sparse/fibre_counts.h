// Estimates how many nonempty fibres a sparse tensor has, for the planner.
#pragma once

#include "store/sparse/source.h"

namespace einfold {

// How many distinct combinations of indices the entries have along some axes.
struct FibreCount {
  std::vector<int> axes;
  double count;
};

// For the sets of axes that matter most, within a few percent, and whatever the order of the
// entries. It takes one pass over entries in memory. Files and matrices get no counts.
std::vector<FibreCount> count_fibres(const SparseSource& source, int threads);

}  // namespace einfold
