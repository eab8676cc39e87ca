// Divide and conquer for a tridiagonal matrix, which never stores the eigenvectors.
//
// The eigenvector matrix is a product with one factor per level of the tree. Each merge's block is
// defined by a few numbers per row, computed from only the first and last rows of each half's
// vectors. So the tree costs O(n^2), and expand() can later form any columns, from the root down.
//
// A bidiagonal matrix has the same tree. Its merges solve for the squares of the singular values
// and for the left vectors, and the right vectors follow from the same numbers.
#pragma once

#include "linalg/eigh/band.h"
#include "linalg/eigh/far_field.h"

namespace einfold::linalg::two_stage {

struct Node {
  Index first, size;
  Index table = -1;  // where a merge's SecularTable starts
  Index kept = 0;    // the number of eigenpairs that were not deflated
  Index rotations = 0;
  Index near = -1;     // where its part of MergeTree::near starts, if it may have a FarField
  Index clusters = 0;  // of that, or 0 if it has none

  bool is_leaf() const { return table < 0; }
  Index table_columns() const {
    return near < 0 ? Index{SecularTable::columns} : FarField::columns;
  }
};

struct MergeTree {
  std::vector<Node> nodes;      // children before their parent
  Matrix leaves;                // each leaf's eigenvectors, in that leaf's rows
  Matrix tables;                // the merges' SecularTables, concatenated
  std::vector<double> values;   // eigenvalues ascending, or singular values descending
  std::vector<double> numbers;  // for each value, its vector's column in the root
  std::vector<Span> near;       // from find_near_clusters()

  // With two sides, `leaves` and `tables` have the right one's columns after the left one's.
  MergeTree of_side(const Plan& plan, int side) const {
    return {nodes,
            leaves.column_range(side * plan.leaf, plan.leaf),
            tables.column_range(side, 1),
            values,
            numbers,
            near};
  }
};

// `leaves` and `tables` come from allocate_home(), and are empty without `for_vectors`.
MergeTree divide_and_conquer(const Plan& plan, Tridiagonal matrix, bool for_vectors);

// The same, collectively: all ranks get the tree of the first rank's matrix.
MergeTree agreed_tree(const Plan& plan, Tridiagonal matrix, bool for_vectors);

// Fills the slabs with their columns of the tridiagonal matrix's eigenvectors, up to `end`.
void expand(const Plan& plan, const MergeTree& tree, std::span<const Slab> slabs, Index end);

// Gives `vectors`, at any home, those of one side from number `first` on, through all three stages.
// The columns after the first `needed` may be left with anything.
void make_vectors(const Plan& plan, const MergeTree& tree, const Reflectors& reflectors,
                  Index first, const Matrix& vectors, Index needed);

// Multiplies real slabs by Z^T on the way there, and by Z on the way back. Z's columns are in the
// order of MergeTree::numbers.
void apply_tree(const Plan& plan, const MergeTree& tree, std::span<const Slab> slabs, Way way);

}  // namespace einfold::linalg::two_stage
