#include "contract/schedule/ordered_loops.h"

#include <algorithm>
#include <numeric>

namespace einfold {
namespace {

// Each neighbour in an order doubles the kinds of tile, which the model has to judge one by one.
constexpr size_t most_diagonals = 8;

}  // namespace

OrderedLoops::OrderedLoops(std::span<const LabelGroup> groups, const Tiling& tiling) {
  for (const LabelGroup& group : groups) {
    Order order{{{}, group.conjugates, group.companions}, {}};
    for (const Label label : group.labels) {
      const auto loop = std::ranges::find(tiling.loops, label, &Loop::label);
      if (loop == tiling.loops.end()) continue;
      if (!order.loops.empty() && loop->block != tiling.loops[order.loops[0]].block) continue;
      order.group.labels.push_back(label);
      order.loops.push_back(static_cast<int>(loop - tiling.loops.begin()));
    }
    if (order.loops.size() > 1) orders_.push_back(std::move(order));
  }
}

bool OrderedLoops::visits(std::span<const Index> blocks) const {
  return std::ranges::all_of(orders_, [&](const Order& order) {
    return std::ranges::is_sorted(order.loops, std::greater{},
                                  [&](int loop) { return blocks[loop]; });
  });
}

double OrderedLoops::share(const Tiling& tiling, int depth) const {
  double share = 1;
  for (const Order& order : orders_) {
    const auto blocks = static_cast<double>(tiling.loops[order.loops[0]].count());
    double outer = 0;
    for (const int loop : order.loops) {
      if (loop >= depth) continue;
      share *= (blocks + outer) / (outer + 1) / blocks;
      ++outer;
    }
  }
  return share;
}

Index OrderedLoops::unit_after(const Tiling& tiling, Index visited) const {
  std::vector<Index> blocks(tiling.output_loops);
  Index unit = 0;
  for (; visited > 0; ++unit) {
    if (visits(blocks)) --visited;
    for (int loop = tiling.output_loops - 1;
         loop >= 0 && ++blocks[loop] == tiling.loops[loop].count(); --loop) {
      blocks[loop] = 0;
    }
  }
  return unit;
}

std::vector<Diagonal> OrderedLoops::diagonals(const Tiling& tiling, int depth) const {
  std::vector<Diagonal> kinds(1);
  for (const Order& order : orders_) {
    const auto blocks = static_cast<double>(tiling.loops[order.loops[0]].count());
    const auto is_own = [&](const Labels& run) { return has(order.group.labels, run[0]); };
    int seen = 0;
    for (const int loop : order.loops) {
      if (loop >= depth) continue;
      const Label label = tiling.loops[loop].label;
      const size_t count = kinds.size();
      for (size_t kind = 0; kind < count; ++kind) {
        if (seen > 0 && 2 * count <= most_diagonals) {
          kinds.push_back(kinds[kind]);
          kinds.back().runs.back().push_back(label);
        }
        // The runs of an order choose distinct blocks, which then fall.
        Diagonal& apart = kinds[kind];
        const auto taken = static_cast<double>(std::ranges::count_if(apart.runs, is_own));
        apart.share *= std::max(0.0, blocks - taken) / (taken + 1);
        apart.runs.push_back({label});
      }
      ++seen;
    }
    for (Diagonal& kind : kinds) {
      const auto runs = static_cast<double>(std::ranges::count_if(kind.runs, is_own));
      if (runs > 0)
        kind.at_last.emplace_back(*std::ranges::find_if(kind.runs, is_own), runs / blocks);
    }
  }
  double total = 0;
  for (const Diagonal& kind : kinds) total += kind.share;
  for (Diagonal& kind : kinds) kind.share = total > 0 ? kind.share / total : 1.0 / count_of(kinds);
  return kinds;
}

int OrderedLoops::diagonal_at(std::span<const Index> blocks, int depth) const {
  size_t kind = 0;
  size_t count = 1;
  for (const Order& order : orders_) {
    int previous = -1;
    for (const int loop : order.loops) {
      if (loop >= depth) continue;
      if (previous >= 0 && 2 * count <= most_diagonals) {
        if (blocks[loop] == blocks[previous]) kind += count;
        count *= 2;
      }
      previous = loop;
    }
  }
  return static_cast<int>(kind);
}

double OrderedLoops::image_count() const {
  double images = 1;
  for (const Order& order : orders_) images *= std::tgamma(count_of(order.loops) + 1);
  return std::round(images) - 1;
}

std::vector<TileImage> OrderedLoops::images() const {
  std::vector<TileImage> images(1);  // the first is the tile itself
  for (const auto& [group, loops] : orders_) {
    const size_t earlier = images.size();
    std::vector<int> places(loops.size());
    std::iota(places.begin(), places.end(), 0);
    while (std::ranges::next_permutation(places).found) {
      for (size_t other = 0; other < earlier; ++other) {
        TileImage image = images[other];
        for (size_t i = 0; i < loops.size(); ++i) {
          image.moves.push_back({group.labels[i], group.labels[places[i]]});
          for (size_t j = 0; j < i; ++j) {
            if (places[j] > places[i]) image.reversed.push_back({loops[j], loops[i]});
          }
        }
        for (const auto& [first, second] : group.companions)
          image.moves.insert(image.moves.end(), {{first, second}, {second, first}});
        image.conjugates = image.conjugates != group.conjugates;
        images.push_back(std::move(image));
      }
    }
  }
  images.erase(images.begin());
  return images;
}

}  // namespace einfold
