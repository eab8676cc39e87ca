// The sizes on which the eigensolver's driver and its device routines must agree.
//
// Its Dense::secular_vectors start from column integers[1]. Its Dense::gemm may have a workspace as
// a fourth operand, and then has alpha 1, beta 0 or 1, and no conjugates.
#pragma once

#include <algorithm>

#include "base/dense.h"
#include "base/sizes.h"

namespace einfold {

// The widest band, and the one for which the GPU's kernels are tuned.
inline constexpr int full_band = 64;

// The routines compute in double precision whatever they store.
constexpr Index wide_bytes(bool complex) { return complex ? 16 : 8; }

// A panel's rows are shared by at most this many blocks of threads.
constexpr Index panel_shares(Index rows) { return std::clamp<Index>(ceil_div(rows, 192), 1, 256); }

constexpr Index panel_workspace(Index rows, Index band, bool complex) {
  return ((2 * (panel_shares(rows) + 1)) + band) * band * wide_bytes(complex);
}

// Two more operands, `right` and `above`, make Dense::chase take a lower band to a bidiagonal.
// `right` is as `v`, for the reflectors from the right. `above` is the w rows just above the band's
// own, which begin as zeros and take the bulges above the diagonal.
inline bool is_bidiagonal_chase(const DenseCall& call) { return call.operands[4].rows > 0; }

constexpr Index chase_workspace(Index sweeps) { return (sweeps + 1) * 4; }

// A full band's sweeps are undone in passes. Each 8 reflectors become two matrices of 72 by 8.
inline constexpr int sweeps_per_pass = 128;
constexpr Index unchase_workspace(Index rows, Index band, bool complex) {
  if (band != full_band) return 0;
  return ceil_div(rows, full_band) * sweeps_per_pass * 2 * (full_band + 8) * wide_bytes(complex);
}

}  // namespace einfold
