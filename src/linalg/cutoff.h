// Which singular values lstsq and pinv count as zero, and rescaling that cannot overflow.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "linalg/worker.h"

namespace einfold::linalg {

// A singular value counts as zero up to `of_largest` times the largest. It also does up to
// `of_columns` times |D v|, where v is its vector and D has the norms of the matrix's columns. That
// is the size of the error in A v when each entry of A is off by a like fraction, so small columns
// are not measured by the rounding of large ones. In a wide matrix, rows stand for columns.
struct Tolerance {
  double of_largest;
  double of_columns = 0;
  DType arithmetic = DType::float64;  // float32 only where the budgets cannot hold double precision

  DType work_type(DType of_results) const { return promote(std::array{of_results, arithmetic}); }
};

// The squares of |D v| for the descending `values` of each member. `vectors` has each v as a row.
std::vector<double> noise_squares(Worker& worker, const Matrix& vectors,
                                  std::span<const double> values, const Tolerance& tolerance);

// Each member has `count` descending values.
struct Cutoff {
  Cutoff(std::span<const double> values, Index count, Index members, const Tolerance& tolerance,
         std::span<const double> squares_of_noise);

  std::vector<double> kept;  // 1 or 0
  std::vector<double> reciprocals;
  std::vector<Index> ranks;
};

// Splits a ratio of two factor_for() values, which could overflow, into two finite factors.
std::array<double, 2> split_ratio(double numerator, double denominator);

}  // namespace einfold::linalg
