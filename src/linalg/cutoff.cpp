#include "linalg/cutoff.h"

#include <cmath>

namespace einfold::linalg {

Cutoff::Cutoff(std::span<const double> values, Index count, Index members, double rcond)
    : ranks(members) {
  for (Index i = 0; i < std::ssize(values); ++i) {
    const bool counts = values[i] > rcond * values[round_down(i, count)];
    kept.push_back(counts ? 1 : 0);
    reciprocals.push_back(counts ? 1 / values[i] : 0);
    ranks[i / count] += counts ? 1 : 0;
  }
}

std::array<double, 2> split_ratio(double numerator, double denominator) {
  if (std::isnan(numerator) || std::isnan(denominator)) return {1, 1};
  const int exponent = std::ilogb(numerator) - std::ilogb(denominator);
  return {std::ldexp(1, exponent / 2), std::ldexp(1, exponent - (exponent / 2))};
}

}  // namespace einfold::linalg
