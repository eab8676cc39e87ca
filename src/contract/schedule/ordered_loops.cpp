#include "contract/schedule/ordered_loops.h"

#include <algorithm>
#include <numeric>

namespace einfold {
namespace {

// Each neighbour in a chain doubles the kinds of tile, which the model has to judge one by one.
constexpr size_t most_diagonals = 8;

// The number of ways to give `count` loops blocks that do not rise, out of `blocks`.
double descents(double blocks, int count) {
  double ways = 1;
  for (int i = 0; i < count; ++i) ways = ways * (blocks + i) / (i + 1);
  return ways;
}

}  // namespace

OrderedLoops::OrderedLoops(std::span<const LabelGroup> groups, const Tiling& tiling) {
  for (const LabelGroup& group : groups) {
    Chain chain{{{}, group.conjugates, group.companions}, {}};
    for (const Label label : group.labels) {
      const auto loop = std::ranges::find(tiling.loops, label, &Loop::label);
      if (loop == tiling.loops.end()) continue;
      if (!chain.loops.empty() && loop->block != tiling.loops[chain.loops[0]].block) continue;
      chain.group.labels.push_back(label);
      chain.loops.push_back(static_cast<int>(loop - tiling.loops.begin()));
    }
    if (chain.loops.size() > 1) chains_.push_back(std::move(chain));
  }
}

bool OrderedLoops::visits(std::span<const Index> blocks) const {
  return std::ranges::all_of(chains_, [&](const Chain& chain) {
    return std::ranges::is_sorted(chain.loops, std::greater{},
                                  [&](int loop) { return blocks[loop]; });
  });
}

double OrderedLoops::share(const Tiling& tiling, int depth, const Labels& labels) const {
  double share = 1;
  for (const Chain& chain : chains_) {
    const Loop& cut = tiling.loops[chain.loops[0]];
    const auto full_blocks = static_cast<double>(cut.count() - 1);
    const auto last_size =
        (static_cast<double>(cut.extent) / static_cast<double>(cut.block)) - full_blocks;
    auto left =
        static_cast<int>(std::ranges::count_if(chain.loops, [&](int loop) { return loop < depth; }));
    // Some of the chain's first loops are at the last block, and the rest at full ones.
    double visited = descents(full_blocks, left);
    double at_last = 1;
    for (const int loop : chain.loops) {
      if (loop >= depth) continue;
      const double weight = has(labels, tiling.loops[loop].label) ? last_size : 1;
      at_last *= weight;
      visited += at_last * descents(full_blocks, --left);
      share /= full_blocks + weight;
    }
    share *= visited;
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
  for (const Chain& chain : chains_) {
    const auto blocks = static_cast<double>(tiling.loops[chain.loops[0]].count());
    int seen = 0;
    for (const int loop : chain.loops) {
      if (loop >= depth) continue;
      const Label label = tiling.loops[loop].label;
      const size_t count = kinds.size();
      for (size_t kind = 0; kind < count; ++kind) {
        if (seen > 0 && 2 * count <= most_diagonals) {
          kinds.push_back(kinds[kind]);
          kinds.back().runs.back().push_back(label);
        }
        // The runs of a chain choose distinct blocks, in one order.
        Diagonal& apart = kinds[kind];
        const auto taken = static_cast<double>(std::ranges::count_if(
            apart.runs, [&](const Labels& run) { return has(chain.group.labels, run[0]); }));
        apart.share *= std::max(0.0, blocks - taken) / (taken + 1);
        apart.runs.push_back({label});
      }
      ++seen;
    }
  }
  double total = 0;
  for (const Diagonal& kind : kinds) total += kind.share;
  for (Diagonal& kind : kinds) {
    kind.share = total > 0 ? kind.share / total : 1.0 / count_of(kinds);
    std::erase_if(kind.runs, [](const Labels& run) { return run.size() < 2; });
  }
  return kinds;
}

int OrderedLoops::diagonal_at(std::span<const Index> blocks, int depth) const {
  size_t kind = 0;
  size_t count = 1;
  for (const Chain& chain : chains_) {
    int previous = -1;
    for (const int loop : chain.loops) {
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
  double orders = 1;
  for (const Chain& chain : chains_) orders *= std::tgamma(count_of(chain.loops) + 1);
  return std::round(orders) - 1;
}

std::vector<TileImage> OrderedLoops::images() const {
  std::vector<TileImage> images(1);  // the first is the tile itself
  for (const auto& [group, loops] : chains_) {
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
