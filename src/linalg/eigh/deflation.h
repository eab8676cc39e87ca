// The host's part of a merge: it sets aside the eigenpairs of the two halves that hardly change.
#pragma once

#include <span>
#include <vector>

#include "base/secular.h"

namespace einfold::linalg::two_stage {

// An eigenvalue or a singular value, with the first and last elements of its left vector.
struct Eigenpair {
  double value = 0;
  double top = 0;
  double bottom = 0;
};

struct Rotation {
  Index out, in;
  double cosine, sine;
  bool is_left_only = false;
};

// The merged matrix, diag(values) + rho z z^T, after deflation.
struct Deflation {
  double rho = 0;
  std::vector<double> z{};     // of the undeflated pairs, which come first and ascend
  std::vector<Index> order{};  // each pair's index before deflate()
  std::vector<Rotation> rotations{};
  bool is_squared = false;   // the values are singular values, and the poles their squares
  bool is_singular = false;  // the first root stands for an exact zero
};

// Rotates and reorders `pairs`, which changes the matrix by about `tolerance`. The first `split`
// pairs are the upper half's, and `coupling` is the off-diagonal entry between the halves.
Deflation deflate(std::span<Eigenpair> pairs, Index split, double coupling, double tolerance);

// The same for singular values, of a bidiagonal matrix whose column split - 1 has the entries
// `diagonal` and `beside`. The equation is for their squares, and its first pole is 0.
//
// Each half is taken with that column as zeros, so the upper one's last pair is a zero, whose right
// vector is that column's unit vector. If the lower half ends with such a pair, it stays the last.
Deflation deflate_singular(std::span<Eigenpair> pairs, Index split, double diagonal, double beside,
                           double tolerance);

// Makes the solved table of such a merge give the right vectors, where it gave the left ones.
void turn_to_right_side(const SecularTable& table);

// write_equation() fills the columns that the secular solver reads; write_moves(), the deflation's.
void write_equation(const Deflation& deflation, std::span<const Eigenpair> pairs,
                    const SecularTable& table);
void write_moves(const Deflation& deflation, const SecularTable& table, int side);

}  // namespace einfold::linalg::two_stage
