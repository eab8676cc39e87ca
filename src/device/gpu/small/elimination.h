// Cholesky and LU of a small matrix.
#pragma once

#include "base/safe_range.h"
#include "device/gpu/small/member.h"

namespace einfold::gpu::small {

template <class Real>
EINFOLD_ON_CHIP int shift_for(Real largest) {
  const bool is_usable = std::isfinite(largest) && largest > 0;
  return is_usable ? safe_shift(std::ilogb(largest), sizeof(Real) == sizeof(float)) : 0;
}

template <class Real>
EINFOLD_ON_CHIP Real two_to(int exponent) {
  return exponent == 0 ? 1 : std::ldexp(Real{1}, exponent);
}

// Left-looking. Row i of L is column i of the tile, and the diagonal is kept apart.
template <class T, class Team>
EINFOLD_ON_CHIP void cholesky(const Member<T, Team>& member) {
  using Real = RealPart<T>;
  const int n = member.job.a.rows;
  const Tile<T> rows = member.tile();
  Real* roots = member.template vector<Real>(0);
  const Real largest = member.load(member.job.a, true, [&](int i, int j, T x) { rows[i][j] = x; });
  int code = std::isfinite(largest) ? 0 : a_not_finite;
  const int shift = shift_for(largest);
  const Real factor = two_to<Real>(shift);
  for (int k = 0; k < n; ++k) {
    const T* pivot_row = rows[k];
    member.for_columns(k, n, [&](int i, bool exists) {
      T* row = rows[i];
      T product = number<T>(0);
      Real squares = 0;  // every crew finds the pivot for itself, which saves a sync
      member.for_rows(0, k, [&](int j) {
        product = fused(row[j], conj(pivot_row[j]), product);
        squares = plus_square(pivot_row[j], squares);
      });
      member.sum_in_crew(product, squares);
      const Real pivot = (factor * real(pivot_row[k])) - squares;
      const bool is_positive = pivot > 0;
      if (code == 0 && !is_positive) code = k + 1;
      if (!exists || member.team.lane > 0) return;
      const Real inverse = inverse_root(pivot);
      const Real root = pivot * inverse;
      if (i == k)
        roots[k] = root + (std::fma(-root, root, pivot) * (inverse / 2));  // Newton's step
      if (i > k) row[k] = inverse * ((factor * row[k]) - product);
    });
    member.team.sync();
  }
  const Real undo = two_to<Real>(-shift / 2);
  member.store(member.job.first, [&](int i, int j) {
    return undo * (i > j ? rows[i][j] : number<T>(i == j ? roots[i] : 0));
  });
  member.conclude(code);
}

// The first of the rows from k on with the largest entry. Every crew finds it for itself.
template <class T, class Team>
EINFOLD_ON_CHIP int choose_pivot(const Member<T, Team>& member, const T* column, int k) {
  RealPart<T> best = 0;
  int where = k;
  const auto consider = [&](RealPart<T> size, int i) {
    if (size > best || (size == best && i < where)) {
      best = size;
      where = i;
    }
  };
  member.for_rows(k, member.job.a.rows, [&](int i) {
    consider(std::fabs(real(column[i])) + std::fabs(imag(column[i])), i);
  });
  for (int bit = 1; bit < member.team.lanes; bit *= 2) {
    consider(member.team.across(best, bit), member.team.across(where, bit));
  }
  return where;
}

// Brings the tile to upper triangular form, and leaves the pivots' reciprocals in `inverses`.
// Returns the first pivot that is zero, or 0.
template <class T, class Team>
EINFOLD_ON_CHIP int eliminate(const Member<T, Team>& member, int columns, T* inverses) {
  const int n = member.job.a.rows;
  const Tile<T> tile = member.tile();
  T* multipliers = member.template vector<T>(1);
  int code = 0;
  for (int k = 0; k < n; ++k) {
    const T* lead = tile[k];
    const int chosen = choose_pivot(member, lead, k);
    const T pivot = lead[chosen];
    if (code == 0 && extent(pivot) == 0) code = k + 1;
    member.for_each(n - k, [&](int offset) {
      const int i = k + offset;
      const T numerator = i == k ? number<T>(1) : lead[i == chosen ? k : i];
      (i == k ? inverses : multipliers)[i] = quotient(numerator, pivot);
    });
    member.team.sync();
    member.for_columns(k + 1, columns, [&](int j, bool exists) {
      T* column = tile[j];
      const T top = exists ? column[chosen] : pivot;
      member.team.sync_crew();
      if (exists && member.team.lane == 0) {
        column[chosen] = column[k];
        column[k] = top;
      }
      member.team.sync_crew();
      // Most of an identity's columns are still zero in this row.
      member.add_rows(k + 1, exists && extent(top) > 0 ? n : 0, -top, multipliers, column);
    });
    member.team.sync();
  }
  return code;
}

// x = U^-1 x, but each entry stays undivided by its pivot.
template <class T, class Team>
EINFOLD_ON_CHIP void substitute(const Member<T, Team>& member, const Tile<T>& x,
                                const T* inverses) {
  const int n = member.job.a.rows;
  const int sides = member.job.first.columns;
  const Tile<T> u = member.tile();
  if (4 * sides <= member.team.crews) {  // most crews would have no column, so all share the rows
    for (int k = n - 1; k > 0; --k) {
      member.for_each(k, [&](int i) {
        const T weight = -u[k][i];
        EINFOLD_ROLLED
        for (int j = 0; j < sides; ++j) x[j][i] = fused(weight, x[j][k] * inverses[k], x[j][i]);
      });
      member.team.sync();
    }
    return;
  }
  member.for_columns(0, sides, [&](int j, bool exists) {
    for (int k = n - 1; k > 0; --k) {
      if (exists) member.add_rows(0, k, -(x[j][k] * inverses[k]), u[k], x[j]);
      member.team.sync_crew();
    }
  });
  member.team.sync();
}

// With partial pivoting, on the tile [a b].
template <class T, class Team>
EINFOLD_ON_CHIP void solve(const Member<T, Team>& member) {
  const Job& job = member.job;
  const int n = job.a.rows;
  const Tile<T> tile = member.tile();
  const Tile<T> x{tile[n], tile.leading};
  if (job.second.columns == 0) member.set_identity(x, n, n);
  const auto of_a = member.load(job.a, false, [&](int i, int j, T value) { tile[j][i] = value; });
  const auto of_b = member.load(job.second, false, [&](int i, int j, T value) { x[j][i] = value; });
  const int a_shift = shift_for(of_a);
  const int b_shift = shift_for(of_b);
  if (member.team.anyone(a_shift != 0 || b_shift != 0)) {
    member.for_columns(0, n + job.first.columns, [&](int j, bool exists) {
      const auto factor = two_to<RealPart<T>>(j < n ? a_shift : b_shift);
      member.for_rows(0, exists ? n : 0, [&](int i) { tile[j][i] = factor * tile[j][i]; });
    });
    member.team.sync();
  }
  T* inverses = member.template vector<T>(0);
  int code = eliminate(member, n + job.first.columns, inverses);
  if (!std::isfinite(of_b)) code = b_not_finite;
  if (!std::isfinite(of_a)) code = a_not_finite;
  substitute(member, x, inverses);
  const auto undo = two_to<RealPart<T>>(a_shift - b_shift);
  member.store(job.first, [&](int i, int j) { return undo * (x[j][i] * inverses[i]); });
  member.conclude(code);
}

}  // namespace einfold::gpu::small
