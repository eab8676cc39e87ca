// The stages of einfold's own eigensolver on the CPU. base/dense.h describes them.
#pragma once

#include "base/dense.h"

namespace einfold::cpu {

void run_band_stage(const DenseCall& call);
void run_unchase(const DenseCall& call);
void run_merge_stage(const DenseCall& call);

inline void run_eigh_stage(const DenseCall& call) {
  if (call.routine == Dense::unchase) return run_unchase(call);
  call.routine < Dense::secular ? run_band_stage(call) : run_merge_stage(call);
}

// A leaf of divide and conquer. `values` is the diagonal at first, and `beside` is destroyed.
// Returns whether it converged.
bool solve_leaf(Index order, double* values, double* beside, double* vectors, double* workspace);

// The same for the SVD of a lower bidiagonal matrix, with entries up to about 1. If it `is_open`,
// its last column counts as zeros, and the last right vector is that column's unit vector.
bool solve_bidiagonal_leaf(Index order, bool is_open, double* values, double* beside, double* left,
                           double* right, double* workspace);

// LAPACK does not divide a smaller bidiagonal matrix.
inline constexpr Index least_divided_order = 26;

// In doubles, for the vectors of one side or of two.
constexpr Index leaf_workspace(Index order, int sides) {
  const Index for_svd = order >= least_divided_order ? 3 : 0;
  return (order * (((sides == 1 ? 1 : for_svd) * order) + 4)) + 1;
}

}  // namespace einfold::cpu
