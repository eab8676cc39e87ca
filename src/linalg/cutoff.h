// What least squares makes of singular values, in steps that no size of the entries can overflow.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/sizes.h"

namespace einfold::linalg {

// Each member has `count` descending values. Those up to `rcond` times the first count as zero.
struct Cutoff {
  Cutoff(std::span<const double> values, Index count, Index members, double rcond);

  std::vector<double> kept;  // 1 or 0
  std::vector<double> reciprocals;
  std::vector<Index> ranks;
};

// Splits a ratio of two factor_for() values, which could overflow, into two finite factors.
std::array<double, 2> split_ratio(double numerator, double denominator);

}  // namespace einfold::linalg
