// The eigenpairs of D + rho z z^T, where D ascends strictly, rho > 0, |z| <= 1 and no z is 0. The
// CPU and the GPU run this same code, one root or one row to a team.
//
// A team has `lane` and `size`, and `sum` and `product` over its lanes.
#pragma once

#include <cmath>
#include <cstdint>

#include "base/dense.h"

#if defined(__CUDACC__) || defined(__HIP__)
#define EINFOLD_ON_ANY_DEVICE __host__ __device__
#else
#define EINFOLD_ON_ANY_DEVICE
#endif

namespace einfold {

// A table of doubles by columns. A root is kept as the nearer pole and an offset from it, so that
// its distance to every pole has full relative accuracy.
struct SecularTable {
  enum Column : std::uint8_t {
    pole,
    origin,
    offset,
    weight,  // the z for which the computed roots are exact
    scale,   // of each eigenvector, to unit length

    // While solving. The first and last rows of the eigenvectors are all that the next merge needs.
    z,
    old_top,
    old_bottom,
    top,
    bottom,
    columns,
  };

  // Afterwards, those five columns say how deflation moved the rows.
  static constexpr Column source = z;
  static constexpr Column rotated_out = old_top;
  static constexpr Column rotated_in = old_bottom;
  static constexpr Column cosine = top;
  static constexpr Column sine = bottom;

  double* data;
  Index rows, leading;

  static SecularTable of(const DenseOperand& operand) {
    return {operand.member<double>(0), operand.rows, operand.column_stride};
  }

  EINFOLD_ON_ANY_DEVICE double* operator[](Column column) const {
    return data + (static_cast<Index>(column) * leading);
  }
  EINFOLD_ON_ANY_DEVICE Index index(Column column, Index row) const {
    return static_cast<Index>((*this)[column][row]);
  }

  // Pole i minus root j.
  EINFOLD_ON_ANY_DEVICE double gap(Index i, Index j) const {
    return ((*this)[pole][i] - (*this)[origin][j]) - (*this)[offset][j];
  }

  // Element i of eigenvector j. Those past the table were deflated, and are unit vectors.
  EINFOLD_ON_ANY_DEVICE double element(Index i, Index j) const {
    if (i >= rows || j >= rows) return i == j ? 1 : 0;
    return (*this)[weight][i] / gap(i, j) * (*this)[scale][j];
  }
};

// f(x) = 1 / rho + sum z^2 / (pole - x), at an offset from the pole `near`.
struct SecularValue {
  double f;
  double rounding;                  // the sum of the terms' magnitudes
  double slope_below, slope_above;  // from the poles on each side of `near`
};

template <class Team>
EINFOLD_ON_ANY_DEVICE SecularValue evaluate_secular(const SecularTable& table, double rho,
                                                    Index near, double offset, Team team) {
  const double* poles = table[SecularTable::pole];
  const double* z = table[SecularTable::z];
  SecularValue part{};
  for (Index i = team.lane; i < table.rows; i += team.size) {
    const double ratio = z[i] / ((poles[i] - poles[near]) - offset);
    part.f += z[i] * ratio;
    part.rounding += fabs(z[i] * ratio);
    part.slope_below += i < near ? ratio * ratio : 0;
    part.slope_above += i > near ? ratio * ratio : 0;
  }
  return {(1 / rho) + team.sum(part.f), (1 / rho) + team.sum(part.rounding),
          team.sum(part.slope_below), team.sum(part.slope_above)};
}

// The root of c + near / (0 - x) + far / (gap - x) between its poles, or else beyond them.
EINFOLD_ON_ANY_DEVICE inline double root_of_model(double c, double near, double far, double gap,
                                                  bool between) {
  const double a = (c * gap) + near + far;
  const double b = near * gap;
  const double root = (between ? -1 : 1) * sqrt(fabs((a * a) - (4 * b * c)));
  return a * root >= 0 ? (a + root) / (2 * c) : 2 * b / (a - root);
}

// Each step solves a model with two poles that matches f and its slope. The poles behind the near
// one count towards either of the two, whichever converges. A bracket keeps every step safe.
template <class Team>
EINFOLD_ON_ANY_DEVICE void find_root(const SecularTable& table, double rho, Index j, Team team) {
  constexpr double epsilon = 0x1p-53;
  constexpr int model_steps = 24;  // after these, 64 bisections reach any double
  const double* poles = table[SecularTable::pole];
  const bool between = j + 1 < table.rows;
  Index near = j;
  Index far = between || j == 0 ? j + 1 : j - 1;
  double x = between ? (poles[j + 1] - poles[j]) / 2 : rho;
  if (table.rows == 1) x = rho * table[SecularTable::z][0] * table[SecularTable::z][0];
  if (between && evaluate_secular(table, rho, near, x, team).f < 0) {
    near = j + 1;
    far = j;
    x = -x;
  }
  const double sign = x > 0 ? 1 : -1;
  double inner = 0;  // the bracket, as distances from the near pole
  double outer = 2 * fabs(x);
  bool lump_near = false;
  double previous = 0;
  for (int step = 0; step < model_steps + 80 && table.rows > 1; ++step) {
    const SecularValue at = evaluate_secular(table, rho, near, x, team);
    if (fabs(at.f) <= 4 * epsilon * at.rounding) break;
    (sign * at.f > 0 ? outer : inner) = fabs(x);
    if (at.f * previous > 0 && fabs(at.f) > fabs(previous) / 10) lump_near = !lump_near;
    previous = at.f;

    const double gap = poles[far] - poles[near];
    const double behind = far > near ? at.slope_below : at.slope_above;
    const double ahead = far > near ? at.slope_above : at.slope_below;
    const double z = table[SecularTable::z][near];
    const double near_weight = (z * z) + (lump_near ? behind * x * x : 0);
    const double far_slope = ahead + (lump_near ? 0 : behind);
    const double c = at.f + (near_weight / x) - (far_slope * (gap - x));
    const double far_weight = far_slope * (gap - x) * (gap - x);
    double next = sign * root_of_model(c, near_weight, far_weight, gap, between);
    if (fabs(next - fabs(x)) <= 2 * epsilon * fabs(x)) break;
    const bool inside = next > inner && next < outer;
    if (!inside || step >= model_steps) next = inner > 0 ? sqrt(inner) * sqrt(outer) : outer / 256;
    if (next <= inner || next >= outer) break;
    x = sign * next;
  }
  if (team.lane != 0) return;
  table[SecularTable::origin][j] = poles[near];
  table[SecularTable::offset][j] = x;
}

// Gu and Eisenstat's weight, which makes the eigenvectors orthogonal however close the roots lie.
template <class Team>
EINFOLD_ON_ANY_DEVICE void find_weight(const SecularTable& table, Index i, Team team) {
  const double* poles = table[SecularTable::pole];
  double product = 1;
  for (Index j = team.lane; j < table.rows; j += team.size) {
    product *= table.gap(i, j) / (j == i ? 1 : poles[i] - poles[j]);
  }
  const double weight = copysign(sqrt(fabs(team.product(product))), table[SecularTable::z][i]);
  if (team.lane == 0) table[SecularTable::weight][i] = weight;
}

template <class Team>
EINFOLD_ON_ANY_DEVICE void find_scale_and_ends(const SecularTable& table, Index j, Team team) {
  double squares = 0;
  double top = 0;
  double bottom = 0;
  for (Index i = team.lane; i < table.rows; i += team.size) {
    const double element = table[SecularTable::weight][i] / table.gap(i, j);
    squares += element * element;
    top += element * table[SecularTable::old_top][i];
    bottom += element * table[SecularTable::old_bottom][i];
  }
  const double scale = 1 / sqrt(team.sum(squares));
  top = team.sum(top);
  bottom = team.sum(bottom);
  if (team.lane != 0) return;
  table[SecularTable::scale][j] = scale;
  table[SecularTable::top][j] = top * scale;
  table[SecularTable::bottom][j] = bottom * scale;
}

// On one column. Rotation r moved all of the weight of one row into another.
template <class Real>
EINFOLD_ON_ANY_DEVICE void rotate_column(const SecularTable& table, Index count, bool undoes,
                                         Real* column) {
  for (Index step = 0; step < count; ++step) {
    const Index r = undoes ? count - 1 - step : step;
    Real& out = column[table.index(SecularTable::rotated_out, r)];
    Real& in = column[table.index(SecularTable::rotated_in, r)];
    const double c = table[SecularTable::cosine][r];
    const double s = (undoes ? 1 : -1) * table[SecularTable::sine][r];
    const double old_out = out;
    out = static_cast<Real>((c * old_out) + (s * in));
    in = static_cast<Real>((c * in) - (s * old_out));
  }
}

}  // namespace einfold
