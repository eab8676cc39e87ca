// The eigenvalues and the SVD of a small matrix, by Jacobi's rotations.
#pragma once

#include "device/gpu/small/householder.h"

namespace einfold::gpu::small {

// Random matrices take about 10, and graded ones up to 30.
inline constexpr int most_sweeps = 100;

// Where the largest entry is put, so that float32 holds the fourth powers of all that matter.
inline constexpr int jacobi_exponent = 12;

// In the order - 1 rounds of a sweep, each of an even number of columns meets each other once.
struct Match {
  int p, q;

  EINFOLD_ON_CHIP Match(int order, int round, int pair) : p(round + pair), q(round - pair) {
    if (p >= order - 1) p -= order - 1;
    if (q < 0) q += order - 1;
    if (pair == 0) q = order - 1;
  }
};

// The cosine is kept as its distance from 1. It would round to 1 for the many small angles, and
// columns would grow a little with each.
template <class T>
struct Rotation {
  using Real = RealPart<T>;
  T sine;
  Real versine;
  Real shift;  // the diagonal becomes alpha - shift and beta + shift

  // The one that makes [alpha gamma; conj(gamma) beta] diagonal.
  static EINFOLD_ON_CHIP Rotation of(Real alpha, Real beta, T gamma) {
    const Real half_gap = (beta - alpha) / 2;
    const Real size = square(gamma);
    const Real inverse_radius = inverse_root(plus_square(half_gap, size));
    const Real cosine_squared = (1 + (std::fabs(half_gap) * inverse_radius)) / 2;
    const Real secant = inverse_root(cosine_squared);
    const Real weight = std::copysign(inverse_radius * secant / 2, half_gap);
    const T sine = weight * gamma;
    return {sine, square(sine) / (1 + (cosine_squared * secant)), weight * secant * size};
  }

  EINFOLD_ON_CHIP void turn(T& x, T& y) const {
    const T old_x = x;
    const T old_y = y;
    x = old_x - fused(conj(sine), old_y, versine * old_x);
    y = old_y + fused(sine, old_x, -versine * old_y);
  }

  template <class Team>
  EINFOLD_ON_CHIP void turn(const Member<T, Team>& member, T* x, T* y, int rows) const {
    struct Row {
      T x, y;
    };
    const auto turned = [&](int i) {
      Row row{x[i], y[i]};
      turn(row.x, row.y);
      return row;
    };
    member.change_rows(0, rows, turned, [&](int i, const Row& row) {
      x[i] = row.x;
      y[i] = row.y;
    });
  }
};

// Calls turn(round) until a whole sweep returns false. Returns whether that came about.
template <class T, class Team, class Turn>
EINFOLD_ON_CHIP bool converge(const Member<T, Team>& member, int order, const Turn& turn) {
  bool has_turned = false;
  for (int sweep = 0; sweep < most_sweeps; ++sweep) {
    has_turned = false;
    for (int round = 0; round < order - 1; ++round) {
      has_turned = turn(round) || has_turned;
      member.team.sync();
    }
    if (!member.team.anyone(has_turned)) return true;
  }
  return member.team.largest(static_cast<RealPart<T>>(has_turned)) == 0;
}

template <class Real>
EINFOLD_ON_CHIP int status_of(Real largest, bool has_converged) {
  if (!std::isfinite(largest)) return a_not_finite;
  return has_converged ? 0 : 1;
}

// One round of a = J^H a J and v = v J, by blocks of 2x2. Returns whether this thread saw a turn.
template <class T, class Team>
EINFOLD_ON_CHIP bool turn_both_sides(const Member<T, Team>& member, int order, int round) {
  using Real = RealPart<T>;
  constexpr Real negligible = epsilon<Real> * (1 << jacobi_exponent) / 4;
  const Tile<T> a = member.tile();
  auto* rotations = member.template vector<Rotation<T>>(0);
  bool has_turned = false;
  member.for_each(order / 2, [&](int pair) {
    const auto [p, q] = Match(order, round, pair);
    Rotation<T> rotation{number<T>(0), 0, 0};
    if (square(a[q][p]) > negligible * negligible) {
      rotation = Rotation<T>::of(real(a[p][p]), real(a[q][q]), a[q][p]);
      a[p][p] = number<T>(real(a[p][p]) - rotation.shift);
      a[q][q] = number<T>(real(a[q][q]) + rotation.shift);
      a[p][q] = a[q][p] = number<T>(0);
      has_turned = true;
    }
    rotations[pair] = rotation;
  });
  if (!member.team.anyone(has_turned)) return false;
  member.for_columns(0, order / 2, [&](int pair, bool exists) {
    if (!exists) return;
    const Match columns(order, round, pair);
    const Rotation<T> right = rotations[pair];
    T* x = a[columns.p];
    T* y = a[columns.q];
    EINFOLD_ROLLED
    for (int other = member.team.lane; other < order / 2; other += member.team.lanes) {
      if (other == pair) continue;
      const Match rows(order, round, other);
      const Rotation<T> left{conj(rotations[other].sine), rotations[other].versine, 0};
      T xp = x[rows.p];
      T xq = x[rows.q];
      T yp = y[rows.p];
      T yq = y[rows.q];
      right.turn(xp, yp);
      right.turn(xq, yq);
      left.turn(xp, xq);
      left.turn(yp, yq);
      x[rows.p] = xp;
      x[rows.q] = xq;
      y[rows.p] = yp;
      y[rows.q] = yq;
    }
    if (member.job.second.columns > 0 && extent(right.sine) > 0) {
      right.turn(member, member.basis()[columns.p], member.basis()[columns.q], member.job.a.rows);
    }
  });
  return has_turned;
}

// An odd order gets one more row and column of zeros, which never turn.
template <class T, class Team>
EINFOLD_ON_CHIP void eigh(const Member<T, Team>& member) {
  const Job& job = member.job;
  const int n = job.a.rows;
  const int order = n + (n % 2);
  const Tile<T> a = member.tile();
  if (order > n) member.for_each(order, [&](int i) { a[n][i] = a[i][n] = number<T>(0); });
  if (job.second.columns > 0) member.set_identity(member.basis(), n, n);
  const auto largest = member.load(job.a, true, [&](int i, int j, T x) {
    a[i][j] = conj(x);
    a[j][i] = number<T>(real(x), i == j ? 0 : imag(x));
  });
  const Power<RealPart<T>> undo(-member.rescale(largest, jacobi_exponent));
  const bool has_converged =
      converge(member, order, [&](int round) { return turn_both_sides(member, order, round); });
  int* ascending = member.template vector<int>(3);
  member.sort(n, ascending, [&](int j) { return real(a[j][j]); });
  const int* wanted = ascending + job.first_value;
  member.store(job.first, [&](int i, int) { return undo.times(real(a[wanted[i]][wanted[i]])); });
  member.store(job.second, [&](int i, int j) { return member.basis()[wanted[j]][i]; });
  member.conclude(status_of(largest, has_converged));
}

// One round of a = a J that makes pairs of columns orthogonal. Columns at the level of
// rounding are left alone, since they could shrink for ever.
template <class T, class Team>
EINFOLD_ON_CHIP bool turn_columns(const Member<T, Team>& member, int order, int round,
                                  RealPart<T> tolerance) {
  using Real = RealPart<T>;
  constexpr Real negligible = epsilon<Real> * (1 << jacobi_exponent);
  const Job& job = member.job;
  bool has_turned = false;
  member.for_columns(order - job.a.columns, order / 2, [&](int pair, bool exists) {
    const Match match(order, round, pair);
    T* x = member.tile()[match.p];
    T* y = member.tile()[match.q];
    Real alpha = 0;
    Real beta = 0;
    T gamma = number<T>(0);
    member.for_rows(0, exists ? job.a.rows : 0, [&](int i) {
      alpha = plus_square(x[i], alpha);
      beta = plus_square(y[i], beta);
      gamma = fused(conj(x[i]), y[i], gamma);
    });
    member.sum_in_crew(alpha, beta, gamma);
    if (std::fmin(alpha, beta) <= negligible * negligible ||
        square(gamma) <= tolerance * tolerance * (alpha * beta)) {
      return;
    }
    has_turned = true;
    Rotation<T>::of(alpha, beta, gamma).turn(member, x, y, job.a.rows);
  });
  return has_turned;
}

// V from U, by a QR of A^H U = V S. With the columns in descending order that is backward stable,
// and it takes less time and memory than to gather the rotations. The product rests in `vh`.
template <class T, class Team>
EINFOLD_ON_CHIP void store_right_vectors(const Member<T, Team>& member, const Tile<T>& u,
                                         Power<RealPart<T>> power) {
  const Job& job = member.job;
  const int n = job.a.columns;
  member.for_columns(0, n, [&](int i, bool exists) {
    const T* column = u[i];
    for (int j = 0; j < n; ++j) {
      T sum = number<T>(0);
      member.for_rows(0, job.a.rows, [&](int k) {
        sum = fused(conj(column[k]), power.times(member.element(job.a, k, j)), sum);
      });
      member.sum_in_crew(sum);
      if (exists && member.team.lane == 0 && !member.is_spare)
        *member.address(job.third, i, j) = sum;
    }
  });
  member.team.sync();
  const Reflectors<T, Team> reflectors{member, member.tile(), n};
  member.load(job.third, false, [&](int i, int j, T x) { reflectors.tile[i][j] = conj(x); });
  reflectors.reduce();
  reflectors.expand(n);
  member.store(job.third, [&](int i, int j) {
    return conj(reflectors.betas[i] < 0 ? -reflectors.tile[i][j] : reflectors.tile[i][j]);
  });
}

// A V = U S. A QR of that gives U, and so its columns are orthonormal at any rank.
template <class T, class Team>
EINFOLD_ON_CHIP void svd(const Member<T, Team>& member) {
  using Real = RealPart<T>;
  const Job& job = member.job;
  const int n = job.a.columns;
  const int order = n + (n % 2);
  const Tile<T> a = member.tile();
  const Real largest = member.load(job.a, false, [&](int i, int j, T x) { a[j][i] = x; });
  const int shift = member.rescale(largest, jacobi_exponent);
  const Power<Real> undo(-shift);
  const Real tolerance = (1 + (std::sqrt(static_cast<Real>(job.a.rows)) / 4)) * epsilon<Real>;
  const bool has_converged = converge(
      member, order, [&](int round) { return turn_columns(member, order, round, tolerance); });

  Real* norms = member.template vector<Real>(3);
  member.for_columns(0, n, [&](int j, bool exists) {
    Real squares = 0;
    member.for_rows(0, job.a.rows, [&](int i) { squares = plus_square(a[j][i], squares); });
    member.sum_in_crew(squares);
    if (exists && member.team.lane == 0) norms[j] = std::sqrt(squares);
  });
  int* descending = member.template vector<int>(4);
  member.for_each(job.second.columns, [&](int j) { descending[j] = j; });
  member.team.sync();
  member.sort(n, descending, [&](int j) { return -norms[j]; });
  member.store(job.first, [&](int i, int) { return undo.times(norms[descending[i]]); });
  member.conclude(status_of(largest, has_converged));
  if (job.second.columns == 0) return;

  const Reflectors<T, Team> reflectors{member, {a.data, a.leading, descending}, job.a.rows};
  reflectors.reduce();
  reflectors.expand(job.second.columns);
  member.store(job.second, [&](int i, int j) { return reflectors.tile[j][i]; });
  store_right_vectors(member, reflectors.tile, Power<Real>(shift));
}

}  // namespace einfold::gpu::small
