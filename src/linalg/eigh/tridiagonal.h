// Divide and conquer for a tridiagonal matrix, which never stores the eigenvectors.
//
// The eigenvector matrix is a product with one factor for each level of the tree. A merge's block
// of a factor follows from a few numbers a row, which need only the first and last rows of each
// half's vectors. So the tree costs n^2, and any columns can be made later, from the root down.
#pragma once

#include "linalg/eigh/band.h"

namespace einfold::linalg::two_stage {

struct Node {
  Index first, size;
  Index table = -1;  // where a merge's SecularTable starts
  Index kept = 0;    // its rows that were not deflated
  Index rotations = 0;

  bool is_leaf() const { return table < 0; }
};

struct MergeTree {
  std::vector<Node> nodes;      // each after its halves
  Matrix leaves;                // the vectors of each, in its own rows
  Matrix tables;                // one after another
  std::vector<double> values;   // ascending
  std::vector<double> numbers;  // of each one's vector in the root
};

// The matrices in the result are at homes, and empty without `for_vectors`.
MergeTree divide_and_conquer(const Plan& plan, Tridiagonal matrix, bool for_vectors);

// Fills the slabs with their columns of the tridiagonal matrix's eigenvectors.
void expand(const Plan& plan, const MergeTree& tree, std::span<const Slab> slabs);

}  // namespace einfold::linalg::two_stage
