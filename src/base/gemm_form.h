// Recognises a contraction as a loop of BLAS matrix products over the data as it lies.
#pragma once

#include "base/axes.h"

namespace einfold {

// Column-major C(m, n) = op(A) op(B), repeated over the remaining axes.
struct GemmForm {
  bool swapped = false;  // A is the contraction's b, and B its a
  bool transpose_a = false;
  bool transpose_b = false;
  Index m = 1, n = 1, k = 1;
  Index lda = 1, ldb = 1, ldc = 1;

  // The strides `a` and `b` of these refer to A and B.
  Axes independent{};  // each position has its own C
  Axes summed{};       // positions add to the same C
};

// The form with the largest matrices. There always is one, at worst of 1 x 1 matrices.
GemmForm find_gemm_form(std::span<const Axis> axes);

}  // namespace einfold
