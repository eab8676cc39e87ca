// How a product computes only the distinct blocks of a symmetric tile, and copies them to the rest.
//
// The range of a group's labels is halved. The block with k labels in the upper half is computed,
// and copied to the other blocks with k there. The labels within each half are a group again.
#pragma once

#include "base/span.h"
#include "expr/symmetry.h"
#include "machine/machine.h"

namespace einfold {

struct SymmetricSplit {
  std::vector<LabelGroup> groups{};
  int halvings = 0;

  bool empty() const { return groups.empty(); }
};

struct SplitCounts {
  double share = 1;  // of the tile's positions that are computed
  double products = 1;
  double copies = 0;
};

// `extents` is indexed by the groups' labels.
SplitCounts count_blocks(const SymmetricSplit& split, std::span<const Index> extents);

// The time of a product that, if it were not split, would take these flops and bytes.
double split_seconds(const SymmetricSplit& split, std::span<const Index> extents, double flops,
                     double bytes_read, double bytes_written, const Rates& rates, DType dtype);

struct SplitStep {
  std::vector<Span> box;  // a range for each label

  // Empty if the box is computed. Otherwise it is copied, with each label taking this one's place.
  Labels image{};
  bool conjugates = false;
};

// In the order in which they must run.
std::vector<SplitStep> steps_of(const SymmetricSplit& split, std::span<const Index> extents);

}  // namespace einfold
