// Shortens the product with a large merge's eigenvectors, as the fast multipole method does.
//
// Their element (i, j) is weight_i scale_j / (pole_i - root_j). The roots are cut into clusters,
// and a pole far from a cluster sees a smooth function of its roots. So for that pole the cluster's
// columns are combinations of a few, whose roots are Chebyshev points. The interpolation is exact
// to rounding in every element. Both of its factors have the form of a SecularTable's vectors.
#pragma once

#include <span>

#include "base/secular.h"
#include "base/span.h"

namespace einfold::linalg::two_stage {

struct FarField {
  static constexpr Index points = 32;  // for each cluster

  // Two tables of five columns follow the merge's own. The first one's vectors take the roots to
  // the points, and the second one's take the points to the poles.
  static constexpr Index to_points = SecularTable::columns;
  static constexpr Index to_poles = to_points + SecularTable::z;
  static constexpr Index columns = to_poles + SecularTable::z;

  // On columns of fewer bytes, an H200 spends more on launches than it saves.
  static constexpr Index least_gpu_bytes = 100 * MiB;

  // The most roots in a cluster, for a merge of this size. 0 if it is too small to gain.
  static Index cluster_for(Index size);
};

// Cuts the rows of a solved table into even clusters, and gives each the clusters whose roots are
// near its poles. Returns their number, or 0 if too many are near.
Index find_near_clusters(const SecularTable& table, Index most_roots, std::span<Span> near);

// Fills the two further tables.
void write_far_field(const SecularTable& table, Index clusters);

}  // namespace einfold::linalg::two_stage
