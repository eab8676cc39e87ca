// The singular value cutoff of lstsq and pinv, and rescaling that cannot overflow.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/sizes.h"

namespace einfold::linalg {

// Each member has `count` descending values. A value <= `rcond` times the largest counts as zero.
struct Cutoff {
  Cutoff(std::span<const double> values, Index count, Index members, double rcond);

  std::vector<double> kept;  // 1 or 0
  std::vector<double> reciprocals;
  std::vector<Index> ranks;
};

// Splits a ratio of two factor_for() values, which could overflow, into two finite factors.
std::array<double, 2> split_ratio(double numerator, double denominator);

}  // namespace einfold::linalg
