// Divide and conquer for a tridiagonal matrix, which never stores the eigenvectors.
//
// The eigenvector matrix is a product with one factor per level of the tree. Each merge's block is
// defined by a few numbers per row, computed from only the first and last rows of each half's
// vectors. So the tree costs O(n^2), and expand() can later form any columns, from the root down.
#pragma once

#include "linalg/eigh/band.h"

namespace einfold::linalg::two_stage {

struct Node {
  Index first, size;
  Index table = -1;  // where a merge's SecularTable starts
  Index kept = 0;    // the number of eigenpairs that were not deflated
  Index rotations = 0;

  bool is_leaf() const { return table < 0; }
};

struct MergeTree {
  std::vector<Node> nodes;      // children before their parent
  Matrix leaves;                // each leaf's eigenvectors, in that leaf's rows
  Matrix tables;                // the merges' SecularTables, concatenated
  std::vector<double> values;   // ascending
  std::vector<double> numbers;  // for each value, its vector's column in the root
};

// `leaves` and `tables` come from allocate_home(), and are empty without `for_vectors`.
MergeTree divide_and_conquer(const Plan& plan, Tridiagonal matrix, bool for_vectors);

// The same, collectively: all ranks get the tree of the first rank's matrix.
MergeTree agreed_tree(const Plan& plan, Tridiagonal matrix, bool for_vectors);

// Fills the slabs with their columns of the tridiagonal matrix's eigenvectors.
void expand(const Plan& plan, const MergeTree& tree, std::span<const Slab> slabs);

// Multiplies real slabs by Z^T on the way there, and by Z on the way back. Z's columns are in the
// order of MergeTree::numbers.
void apply_tree(const Plan& plan, const MergeTree& tree, std::span<const Slab> slabs, Way way);

}  // namespace einfold::linalg::two_stage
