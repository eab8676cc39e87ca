// The leading singular triplets by subspace iteration (Halko, Martinsson and Tropp, 2011).
#pragma once

#include "decompose/steps.h"

namespace einfold::splitting {

inline constexpr Index default_iterations = 4;

inline Index sketch_width(Index extent, Index full_extent) {
  const Index wanted = std::min(extent, full_extent);
  return std::min(wanted + std::max<Index>(10, wanted / 2), full_extent);
}

// u, s and vh. It reads the matrix 2 (iterations + 1) times, and only through einsum.
std::vector<Owned> leading_svd(const Tensor& matrix, Index width, Index iterations, Steps& steps);

// The sum of the entries' squares over that of `largest`, which no entry may be far above.
double relative_square_norm(const Tensor& matrix, double largest, Steps& steps);

}  // namespace einfold::splitting
