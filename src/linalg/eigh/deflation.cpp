#include "linalg/eigh/deflation.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

namespace einfold::linalg::two_stage {
namespace {

void rotate(const Rotation& rotation, Eigenpair& out, Eigenpair& in) {
  const double c = rotation.cosine;
  const double s = rotation.sine;
  const double shift = s * s * (in.value - out.value);
  const Eigenpair old = out;
  out = {old.value + shift, (c * old.top) - (s * in.top), (c * old.bottom) - (s * in.bottom)};
  in = {in.value - shift, (s * old.top) + (c * in.top), (s * old.bottom) + (c * in.bottom)};
}

// The weights of the rank-one term: the upper half's last row and the lower half's first, each
// times its factor.
std::vector<double> take_weights(std::span<Eigenpair> pairs, Index split, double upper,
                                 double lower) {
  std::vector<double> z;
  for (Eigenpair& pair : pairs.first(split)) z.push_back(upper * std::exchange(pair.bottom, 0));
  for (Eigenpair& pair : pairs.subspan(split)) z.push_back(lower * std::exchange(pair.top, 0));
  return z;
}

// The rotation that moves all of one weight into another.
Rotation merger_of(std::span<const double> z, Index out, Index in) {
  const double both = std::sqrt((z[out] * z[out]) + (z[in] * z[in]));
  return {out, in, z[in] / both, z[out] / both};
}

void perform(const Rotation& rotation, std::span<Eigenpair> pairs, std::span<double> z,
             Deflation& result) {
  rotate(rotation, pairs[rotation.out], pairs[rotation.in]);
  z[rotation.in] = (rotation.sine * z[rotation.out]) + (rotation.cosine * z[rotation.in]);
  result.rotations.push_back(rotation);
}

// Adds the candidates to result.order, and returns those that it sets aside instead. A pair is
// deflated if its weight is negligible, or can be rotated into a close neighbour's.
std::vector<Index> sift(std::vector<Index> candidates, std::span<Eigenpair> pairs,
                        std::span<double> z, double tolerance, Deflation& result) {
  std::ranges::stable_sort(candidates, {}, [&](Index i) { return pairs[i].value; });
  const size_t given = result.order.size();
  std::vector<Index> set_aside;
  for (const Index i : candidates) {
    if (result.rho * std::abs(z[i]) <= tolerance) {
      set_aside.push_back(i);
      continue;
    }
    if (result.order.size() > given) {
      const Index before = result.order.back();
      const Rotation rotation = merger_of(z, before, i);
      const double gap = pairs[i].value - pairs[before].value;
      if (std::abs(gap * rotation.cosine * rotation.sine) <= tolerance) {
        perform(rotation, pairs, z, result);
        result.order.pop_back();
        set_aside.push_back(before);
      }
    }
    result.order.push_back(i);
  }
  return set_aside;
}

void reorder(std::span<Eigenpair> pairs, std::span<const double> z,
             std::span<const Index> set_aside, Deflation& result) {
  for (const Index i : result.order) result.z.push_back(z[i]);
  result.order.insert(result.order.end(), set_aside.begin(), set_aside.end());
  const std::vector<Eigenpair> old(pairs.begin(), pairs.end());
  for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = old[result.order[i]];
}

}  // namespace

Deflation deflate(std::span<Eigenpair> pairs, Index split, double coupling, double tolerance) {
  constexpr double unit = 1 / std::numbers::sqrt2;
  std::vector<double> z = take_weights(pairs, split, unit, coupling < 0 ? -unit : unit);
  std::vector<Index> all(pairs.size());
  std::iota(all.begin(), all.end(), 0);
  Deflation result{.rho = 2 * std::abs(coupling)};
  const std::vector<Index> set_aside = sift(std::move(all), pairs, z, tolerance, result);
  reorder(pairs, z, set_aside, result);
  return result;
}

// In the halves' bases the matrix is M = diag(values) + z e^T, where e is the head's unit vector.
// The head's value is 0, so M M^T = diag(values)^2 + z z^T.
Deflation deflate_singular(std::span<Eigenpair> pairs, Index split, double diagonal, double beside,
                           double tolerance) {
  std::vector<double> z = take_weights(pairs, split, diagonal, beside);
  const Index head = split - 1;
  Deflation result{.rho = 1, .order = {head}, .is_squared = true};
  std::vector<Index> candidates;
  std::vector<Index> zeros;
  for (Index i = 0; i < std::ssize(pairs); ++i) {
    if (i == head) continue;
    (pairs[i].value > tolerance ? candidates : zeros).push_back(i);
    if (pairs[i].value > tolerance || std::abs(z[i]) <= tolerance) continue;
    pairs[i].value = 0;  // so that its row of M has only the weight
    Rotation rotation = merger_of(z, i, head);
    rotation.is_left_only = true;
    perform(rotation, pairs, z, result);
  }
  // The head cannot be set aside, so it keeps a weight far below rounding.
  result.is_singular = std::abs(z[head]) < tolerance * tolerance;
  if (result.is_singular) z[head] = tolerance * tolerance;
  std::vector<Index> set_aside = sift(std::move(candidates), pairs, z, tolerance, result);
  set_aside.insert(set_aside.end(), zeros.begin(), zeros.end());
  reorder(pairs, z, set_aside, result);
  result.rho = std::inner_product(result.z.begin(), result.z.end(), result.z.begin(), 0.0);
  for (double& weight : result.z) weight /= std::sqrt(result.rho);
  return result;
}

// A right vector is M^T u / sigma. Before scaling, the secular equation makes its head -1 and its
// other elements those of u times the values. A huge pole with as huge a weight gives that -1.
void turn_to_right_side(const SecularTable& table) {
  using enum SecularTable::Column;
  for (Index i = 0; i < table.rows; ++i) {
    table[weight][i] *= std::sqrt(table[pole][i]);
    table[scale][i] /= std::sqrt(table[origin][i] + table[offset][i]);
  }
  constexpr double huge = 0x1p200;
  table[pole][0] = huge;
  table[weight][0] = -huge;
}

void write_equation(const Deflation& deflation, std::span<const Eigenpair> pairs,
                    const SecularTable& table) {
  for (size_t i = 0; i < deflation.z.size(); ++i) {
    table[SecularTable::pole][i] = pairs[i].value * (deflation.is_squared ? pairs[i].value : 1);
    table[SecularTable::z][i] = deflation.z[i];
    table[SecularTable::old_top][i] = pairs[i].top;
    table[SecularTable::old_bottom][i] = pairs[i].bottom;
  }
}

void write_moves(const Deflation& deflation, const SecularTable& table, int side) {
  for (size_t i = 0; i < deflation.order.size(); ++i) {
    table[SecularTable::source][deflation.order[i]] = static_cast<double>(i);
  }
  for (size_t i = 0; i < deflation.rotations.size(); ++i) {
    const Rotation& rotation = deflation.rotations[i];
    table[SecularTable::rotated_out][i] = static_cast<double>(rotation.out);
    table[SecularTable::rotated_in][i] = static_cast<double>(rotation.in);
    const bool turns = side == 0 || !rotation.is_left_only;
    table[SecularTable::cosine][i] = turns ? rotation.cosine : 1;
    table[SecularTable::sine][i] = turns ? rotation.sine : 0;
  }
}

}  // namespace einfold::linalg::two_stage
