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

  // The same but for `shift`, with an angle good to 20 bits, since each step waits for it. Whatever
  // the angle's error, the tangent of its half gives a rotation that is unitary to rounding.
  static EINFOLD_ON_CHIP Rotation near(Real alpha, Real beta, T gamma) {
    const Real half_gap = (beta - alpha) / 2;
    const Real size = square(gamma);
    const auto root = [](Real x) { return x * rough_inverse_root(x); };
    const Real radius = root(plus_square(half_gap, size));
    const Real adjacent = std::fabs(half_gap) + radius;
    const Real halving = adjacent + root(2 * radius * adjacent);  // |gamma| / this is that tangent
    const Real weight = 2 / plus_square(halving, size);
    return {weight * (std::copysign(halving, half_gap) * gamma), weight * size, 0};
  }

  EINFOLD_ON_CHIP void turn(T& x, T& y) const {
    const T old_x = x;
    const T old_y = y;
    x = old_x - fused(conj(sine), old_y, versine * old_x);
    y = old_y + fused(sine, old_x, -versine * old_y);
  }

  template <class Team>
  EINFOLD_ON_CHIP void turn(const Member<T, Team>& member, T* x, T* y, int first, int end) const {
    struct Row {
      T x, y;
    };
    const auto turned = [&](int i) {
      Row row{x[i], y[i]};
      turn(row.x, row.y);
      return row;
    };
    member.change_rows(first, end, turned, [&](int i, const Row& row) {
      x[i] = row.x;
      y[i] = row.y;
    });
  }
};

// Calls turn(round, whether settled) until a whole sweep returns false, which settles the member.
// Returns whether that came about. A settled member keeps step with the others, and must not
// change.
template <class T, class Team, class Turn>
EINFOLD_ON_CHIP bool converge(const Member<T, Team>& member, int order, const Turn& turn) {
  bool is_settled = false;
  for (int sweep = 0; sweep < most_sweeps && member.team.anyone(!is_settled); ++sweep) {
    bool has_turned = false;
    for (int round = 0; round < order - 1; ++round) {
      has_turned = turn(round, is_settled) || has_turned;
      member.team.sync();
    }
    is_settled = member.team.largest(static_cast<RealPart<T>>(has_turned)) == 0;
  }
  return is_settled;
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
      right.turn(member, member.basis()[columns.p], member.basis()[columns.q], 0,
                 member.job.a.rows);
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
  const bool has_converged = converge(member, order, [&](int round, bool /*is_settled*/) {
    return turn_both_sides(member, order, round);
  });
  int* ascending = member.template vector<int>(3);
  member.sort(n, ascending, [&](int j) { return real(a[j][j]); });
  const int* wanted = ascending + job.first_value;
  member.store(job.first, [&](int i, int) { return undo.times(real(a[wanted[i]][wanted[i]])); });
  member.store(job.second, [&](int i, int j) { return member.basis()[wanted[j]][i]; });
  member.conclude(status_of(largest, has_converged));
}

// The squared norms of two columns, and their product.
template <class T>
struct Products {
  RealPart<T> alpha = 0, beta = 0;
  T gamma = number<T>(0);

  EINFOLD_ON_CHIP void add(T x, T y) {
    alpha = plus_square(x, alpha);
    beta = plus_square(y, beta);
    gamma = fused(conj(x), y, gamma);
  }
};

// When one-sided Jacobi rotates two columns. Those with a negligible norm are left alone, since
// they could shrink for ever.
template <class T>
struct PairRule {
  using Real = RealPart<T>;

  Real negligible;
  Real tolerance;     // of the cosine
  Real small_square;  // a sweep of smaller cosines and sines leaves only errors of rounding

  EINFOLD_ON_CHIP PairRule(int rows, Real negligible_norm)
      : negligible(negligible_norm),
        tolerance((1 + (std::sqrt(static_cast<Real>(rows)) / 4)) * epsilon<Real>),
        small_square(epsilon<Real> *
                     std::fmin(1 / static_cast<Real>(rows), epsilon<Real> * 0x1p38F)) {}

  // Calls apply(rotation) unless the columns are orthogonal. Returns whether that was a large one.
  template <class Apply>
  EINFOLD_ON_CHIP bool turn(const Products<T>& products, const Apply& apply) const {
    const auto [alpha, beta, gamma] = products;
    const Real size = square(gamma);
    if (std::fmin(alpha, beta) <= negligible * negligible ||
        size <= tolerance * tolerance * (alpha * beta)) {
      return false;
    }
    const auto rotation = Rotation<T>::near(alpha, beta, gamma);
    apply(rotation);
    return size > small_square * (alpha * beta) || square(rotation.sine) > small_square;
  }
};

// One round of a = a J that makes pairs of columns orthogonal in their first `rows`. Returns
// whether this thread saw a large rotation.
template <class T, class Team>
EINFOLD_ON_CHIP bool turn_columns(const Member<T, Team>& member, int order, int round, int rows,
                                  const PairRule<T>& rule) {
  constexpr int held = 4;  // a lane's rows that stay in registers; a lone matrix seldom has more
  const int rest = held * member.team.lanes;
  bool is_large = false;
  member.for_columns(order - member.job.a.columns, order / 2, [&](int pair, bool exists) {
    const Match match(order, round, pair);
    T* x = member.tile()[match.p];
    T* y = member.tile()[match.q];
    const int end = exists ? rows : 0;
    T xs[held];  // NOLINT(*-c-arrays): GPU code cannot use std::array
    T ys[held];  // NOLINT(*-c-arrays)
    Products<T> products;
    EINFOLD_UNROLLED
    for (int k = 0; k < held; ++k) {
      const int i = member.team.lane + (k * member.team.lanes);
      xs[k] = i < end ? x[i] : number<T>(0);
      ys[k] = i < end ? y[i] : number<T>(0);
      products.add(xs[k], ys[k]);
    }
    if (rest < end) member.for_rows(rest, end, [&](int i) { products.add(x[i], y[i]); });
    member.sum_in_crew(products.alpha, products.beta, products.gamma);
    is_large |= rule.turn(products, [&](const Rotation<T>& rotation) {
      EINFOLD_UNROLLED
      for (int k = 0; k < held; ++k) {
        const int i = member.team.lane + (k * member.team.lanes);
        rotation.turn(xs[k], ys[k]);
        if (i < end) x[i] = xs[k];
        if (i < end) y[i] = ys[k];
      }
      if (rest < end) rotation.turn(member, x, y, rest, end);
    });
  });
  return is_large;
}

// V from U, by a QR of A^H U = V S. With the columns in descending order that is backward stable,
// and it takes less time and memory than to gather the rotations. The product rests in `vh`.
template <class T, class Team>
EINFOLD_ON_CHIP void store_right_vectors(const Member<T, Team>& member, const Tile<T>& u,
                                         Power<RealPart<T>> power) {
  const Job& job = member.job;
  const int n = job.a.columns;
  member.store(job.third, [&](int i, int j) {
    const T* column = u[i];
    T sum = number<T>(0);
    EINFOLD_UNROLLED
    for (int k = 0; k < job.a.rows; ++k)
      sum = fused(conj(column[k]), power.times(member.element(job.a, k, j)), sum);
    return sum;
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

// A V = U S. If any of those columns is negligible or missing, a QR makes U orthonormal.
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
  const PairRule<T> rule(job.a.rows, epsilon<Real> * (1 << jacobi_exponent));
  const bool has_converged = converge(member, order, [&](int round, bool is_settled) {
    return turn_columns(member, order, round, is_settled ? 0 : job.a.rows, rule);
  });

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
  if (member.team.is_alone() && job.second.columns == n &&
      norms[descending[n - 1]] > 2 * rule.negligible) {
    member.for_columns(0, n, [&](int j, bool exists) {
      const Real inverse = 1 / norms[j];
      member.for_rows(0, exists ? job.a.rows : 0, [&](int i) { a[j][i] = inverse * a[j][i]; });
    });
    member.team.sync();
  } else {
    reflectors.reduce();
    reflectors.expand(job.second.columns);
  }
  member.store(job.second, [&](int i, int j) { return reflectors.tile[j][i]; });
  store_right_vectors(member, reflectors.tile, Power<Real>(shift));
}

}  // namespace einfold::gpu::small
