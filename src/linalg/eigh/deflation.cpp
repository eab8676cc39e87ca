#include "linalg/eigh/deflation.h"

#include <algorithm>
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

}  // namespace

Deflation deflate(std::span<Eigenpair> pairs, Index split, double coupling, double tolerance) {
  const Index size = std::ssize(pairs);
  std::vector<double> z(size);
  for (Index i = 0; i < size; ++i) {
    z[i] = std::exchange(i < split ? pairs[i].bottom : pairs[i].top, 0) / std::numbers::sqrt2;
    if (i >= split && coupling < 0) z[i] = -z[i];
  }
  std::vector<Index> ascending(size);
  std::iota(ascending.begin(), ascending.end(), 0);
  std::ranges::stable_sort(ascending, {}, [&](Index i) { return pairs[i].value; });

  // A pair is deflated if its weight is negligible, or can be rotated into a close neighbour's.
  Deflation result{.rho = 2 * std::abs(coupling)};
  std::vector<Index> set_aside;
  for (const Index i : ascending) {
    if (result.rho * std::abs(z[i]) <= tolerance) {
      set_aside.push_back(i);
      continue;
    }
    if (!result.order.empty()) {
      const Index before = result.order.back();
      const double both = std::sqrt((z[before] * z[before]) + (z[i] * z[i]));
      const Rotation rotation{before, i, z[i] / both, z[before] / both};
      const double gap = pairs[i].value - pairs[before].value;
      if (std::abs(gap * rotation.cosine * rotation.sine) <= tolerance) {
        rotate(rotation, pairs[before], pairs[i]);
        z[i] = both;
        result.rotations.push_back(rotation);
        result.order.pop_back();
        set_aside.push_back(before);
      }
    }
    result.order.push_back(i);
  }
  for (const Index i : result.order) result.z.push_back(z[i]);
  result.order.insert(result.order.end(), set_aside.begin(), set_aside.end());
  const std::vector<Eigenpair> old(pairs.begin(), pairs.end());
  for (Index i = 0; i < size; ++i) pairs[i] = old[result.order[i]];
  return result;
}

void write_equation(const Deflation& deflation, std::span<const Eigenpair> pairs,
                    const SecularTable& table) {
  for (size_t i = 0; i < deflation.z.size(); ++i) {
    table[SecularTable::pole][i] = pairs[i].value;
    table[SecularTable::z][i] = deflation.z[i];
    table[SecularTable::old_top][i] = pairs[i].top;
    table[SecularTable::old_bottom][i] = pairs[i].bottom;
  }
}

void write_moves(const Deflation& deflation, const SecularTable& table) {
  for (size_t i = 0; i < deflation.order.size(); ++i) {
    table[SecularTable::source][deflation.order[i]] = static_cast<double>(i);
  }
  for (size_t i = 0; i < deflation.rotations.size(); ++i) {
    const Rotation& rotation = deflation.rotations[i];
    table[SecularTable::rotated_out][i] = static_cast<double>(rotation.out);
    table[SecularTable::rotated_in][i] = static_cast<double>(rotation.in);
    table[SecularTable::cosine][i] = rotation.cosine;
    table[SecularTable::sine][i] = rotation.sine;
  }
}

}  // namespace einfold::linalg::two_stage
