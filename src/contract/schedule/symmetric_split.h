// How a product computes, or a load fetches, only the distinct blocks of a symmetric tile, and
// copies them to the rest.
//
// The range of a group's labels is halved. The block with k labels in the upper half is computed,
// and copied to the other blocks with k there. The labels within each half are a group again.
#pragma once

#include "base/axes.h"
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

// What a product would take if it were not split.
struct ProductWork {
  struct Operand {
    const Labels* labels;
    double bytes;
  };
  double flops;
  DType dtype;
  std::array<Operand, 2> operands;
  double bytes_written;
};

double split_seconds(const SymmetricSplit& split, std::span<const Index> extents,
                     const ProductWork& work, const Rates& rates);

// To bring a tile over the host link. `labels` are in the order of its layout.
double split_load_seconds(const SymmetricSplit& split, std::span<const Index> extents,
                          const Labels& labels, double element_bytes, const Rates& rates);

// A product or load of some blocks, or a copy of some within the result.
struct SplitKernel {
  Axes axes;
  Offsets first;  // in elements; a copy reads at `a`
  bool is_copy = false;
  bool conjugates = false;
};

// In the order in which they must run. `whole` has the axis of each label, and the result has
// `kept`.
std::vector<SplitKernel> split_kernels(const SymmetricSplit& split, const Axes& whole,
                                       const Labels& kept);

}  // namespace einfold
