#include "linalg/eigh/far_field.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace einfold::linalg::two_stage {
namespace {

// At this many radii from the centre, the interpolation's relative error is 1 / T_32(1.9) < 1e-17.
constexpr double far_radii = 1.9;

struct Cluster {
  Index begin, end;
  double centre, radius;

  // The radius is wide enough for the points to be distinct doubles.
  Cluster(const SecularTable& table, Index count, Index number)
      : begin(share_begin(table.rows, count, number)),
        end(share_begin(table.rows, count, number + 1)) {
    const auto root = [&](Index j) {
      return table[SecularTable::origin][j] + table[SecularTable::offset][j];
    };
    centre = (root(begin) + root(end - 1)) / 2;
    radius = std::max((root(end - 1) - root(begin)) / 2, 0x1p-36 * std::abs(centre));
  }
};

// The weights of the barycentric formula are for the points as they were rounded.
void place_points(const Cluster& cluster, std::span<double> points, std::span<double> weights) {
  for (Index k = 0; k < FarField::points; ++k) {
    const double angle = std::numbers::pi * (static_cast<double>(k) + 0.5) / FarField::points;
    points[k] = cluster.centre + (cluster.radius * std::cos(angle));
  }
  for (Index k = 0; k < FarField::points; ++k) {
    weights[k] = cluster.radius;
    for (Index l = 0; l < FarField::points; ++l)
      weights[k] *= l == k ? 1 : cluster.radius / (points[k] - points[l]);
  }
}

}  // namespace

Index FarField::cluster_for(Index size) {
  if (size < 1024) return 0;
  return static_cast<Index>(std::bit_floor(std::min<size_t>(size / 7, 512)));
}

Index find_near_clusters(const SecularTable& table, Index most_roots, std::span<Span> near) {
  const Index count = ceil_div(table.rows, most_roots);
  if (count < 4) return 0;
  const double* poles = table[SecularTable::pole];
  Index near_pairs = 0;
  for (Index target = 0; target < count; ++target) {
    const Cluster own(table, count, target);
    near[target] = {target, target + 1};
    for (Index source = 0; source < count; ++source) {
      const Cluster other(table, count, source);
      const double distance =
          std::max(poles[own.begin] - other.centre, other.centre - poles[own.end - 1]);
      if (distance >= far_radii * other.radius) continue;
      near[target] = {std::min(near[target].begin, source), std::max(near[target].end, source + 1)};
    }
    near_pairs += near[target].size();
  }
  const Index terms = (near_pairs * most_roots / count) + ((count + 1) * FarField::points);
  return 4 * terms <= 3 * table.rows ? count : 0;
}

void write_far_field(const SecularTable& table, Index clusters) {
  using enum SecularTable::Column;
  const auto at = [&](Index column) {
    return SecularTable{table.data + (column * table.leading), table.rows, table.leading};
  };
  const SecularTable to_points = at(FarField::to_points);
  const SecularTable to_poles = at(FarField::to_poles);
  for (const auto column : {origin, offset})
    std::copy_n(table[column], table.rows, to_points[column]);
  for (const auto column : {pole, weight}) std::copy_n(table[column], table.rows, to_poles[column]);
  for (Index number = 0; number < clusters; ++number) {
    const Cluster cluster(table, clusters, number);
    const Index first = number * FarField::points;
    place_points(cluster, {to_points[pole] + first, FarField::points},
                 {to_points[weight] + first, FarField::points});
    for (Index j = cluster.begin; j < cluster.end; ++j) {
      const auto sum = [&] {
        double total = 0;
        for (Index k = first; k < first + FarField::points; ++k)
          total += to_points[weight][k] / to_points.gap(k, j);
        return total;
      };
      double total = sum();
      if (std::isinf(total)) {  // the root is one of the points
        to_points[offset][j] = std::nextafter(to_points[offset][j], 0.0);
        total = sum();
      }
      to_points[scale][j] = table[scale][j] / total;
    }
  }
  const Index points = clusters * FarField::points;
  std::copy_n(to_points[pole], points, to_poles[origin]);
  std::fill_n(to_poles[offset], points, 0);
  std::fill_n(to_poles[scale], points, 1);
}

}  // namespace einfold::linalg::two_stage
