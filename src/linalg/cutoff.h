// What least squares makes of singular values, in steps that no size of the entries can overflow.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/sizes.h"

namespace einfold::linalg {

// Of members with `count` descending values each. Those up to `rcond` times the first are zero.
struct Cutoff {
  Cutoff(std::span<const double> values, Index count, Index members, double rcond);

  std::vector<double> kept;  // 1 or 0
  std::vector<double> reciprocals;
  std::vector<Index> ranks;
};

// Two numbers that a type can hold, whose product is the ratio of two of its factor_for().
std::array<double, 2> split_ratio(double numerator, double denominator);

}  // namespace einfold::linalg
