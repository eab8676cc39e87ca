// The host's part of a merge: it sets aside the eigenpairs of the two halves that hardly change.
#pragma once

#include <span>
#include <vector>

#include "base/secular.h"

namespace einfold::linalg::two_stage {

// An eigenvalue, with the first and last elements of its vector.
struct Eigenpair {
  double value = 0;
  double top = 0;
  double bottom = 0;
};

struct Rotation {
  Index out, in;
  double cosine, sine;
};

// The merged matrix, diag(values) + rho z z^T, after deflation.
struct Deflation {
  double rho = 0;
  std::vector<double> z{};     // of the undeflated pairs, which come first and ascend
  std::vector<Index> order{};  // each pair's index before deflate()
  std::vector<Rotation> rotations{};
};

// Rotates and reorders `pairs`, which changes the matrix by about `tolerance`. The first `split`
// pairs are the upper half's, and `coupling` is the off-diagonal entry between the halves.
Deflation deflate(std::span<Eigenpair> pairs, Index split, double coupling, double tolerance);

// write_equation() fills the columns that the secular solver reads; write_moves(), the deflation's.
void write_equation(const Deflation& deflation, std::span<const Eigenpair> pairs,
                    const SecularTable& table);
void write_moves(const Deflation& deflation, const SecularTable& table);

}  // namespace einfold::linalg::two_stage
