// The two orthogonal stages: from a dense matrix to a band, from there to a tridiagonal, and back.
#pragma once

#include "linalg/eigh/plan.h"
#include "linalg/eigh/two_stage.h"

namespace einfold::linalg::two_stage {

// Each stage's reflectors form a lower triangle, stored in the Plan's blocks of columns. A single
// process leaves all fields empty if no eigenvectors are wanted. Another rank's block is sharded.
struct Reflectors {
  std::vector<Matrix> to_band;
  Matrix factors;  // the T of each panel, side by side
  std::vector<Matrix> to_tridiagonal;
};

struct Tridiagonal {
  std::vector<double> diagonal;
  std::vector<double> beside;  // the off-diagonal, with a 0 at its end
};

// Fills `band`, which plan.lead() holds, with the band form of `a`. Of several ranks, the first
// gets the band, and later the tridiagonal matrix.
void reduce_to_band(const Plan& plan, const Hermitian& a, const Matrix& band,
                    const Reflectors& reflectors);

// Collective. Fills the first rank's `columns` with each block's, as its owner has them.
void gather_on_first_rank(const Plan& plan, const Matrix& columns);

Tridiagonal chase_bulges(const Plan& plan, const Matrix& band, const Reflectors& reflectors);

// undo_chase() multiplies the slabs by Q2, and undo_reduction() by Q1 (see two_stage.h).
void undo_chase(const Plan& plan, const Reflectors& reflectors, std::span<const Slab> slabs);
void undo_reduction(const Plan& plan, const Reflectors& reflectors, std::span<const Slab> slabs);

}  // namespace einfold::linalg::two_stage
