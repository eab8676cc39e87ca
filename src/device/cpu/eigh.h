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
constexpr Index leaf_workspace(Index order) { return (order * (order + 4)) + 1; }  // in doubles
bool solve_leaf(Index order, double* values, double* beside, double* vectors, double* workspace);

}  // namespace einfold::cpu
