#include "contract/schedule/chain.h"

#include "base/fibres.h"
#include "contract/schedule/body.h"

namespace einfold {
namespace {

// The shares of a stage's memory for semi-sparse values, for one chunk's tree, and for kept trees.
constexpr double rows_share = 1.0 / 16;
constexpr double chunk_share = 1.0 / 32;
constexpr double kept_trees_share = 1.0 / 4;

// A chunk's rows stay in a CPU's cache, and fill a GPU with work.
constexpr double rows_bytes_of_a_thread = 2 * MiB;
constexpr double most_cpu_rows_bytes = 32 * MiB;
constexpr double gpu_rows_bytes = 256 * MiB;
constexpr double most_chunk_bytes = 16 * MiB;

// Estimated counts may fall short by this much, and each tree has padding and a record.
constexpr double count_margin = 1.25;
constexpr double tile_margin_bytes = 2 * KiB;

// One entry takes at most this in each list of a tree, with the list's padding.
constexpr double least_list_bytes = 32;

constexpr double index_bytes = 4;
constexpr double search_seconds = 3e-8;

}  // namespace

std::vector<Chain> Chain::all_in(const Problem& problem) {
  const Piece& piece = problem.piece;
  const auto is_top = [&](const Value& value) {
    return is_level(piece, value) && !value.is_sparse();
  };
  const auto count = static_cast<int>(std::ranges::count_if(piece, is_top));
  std::vector<Chain> chains;
  for (int top = 0; count_of(chains) < count; ++top) {
    if (!is_top(piece[top])) continue;
    std::vector<int> values;
    for (int index = top; index != no_value; index = piece[index].left)
      values.insert(values.begin(), index);
    chains.push_back({problem, std::move(values), count});
  }
  return chains;
}

Chain::Chain(const Problem& problem, std::vector<int> values, int chains)
    : problem_(&problem),
      values_(std::move(values)),
      memory_(static_cast<double>(problem.limits.memory) / chains) {
  const auto count_sparse = [&](const Value& other) {
    return static_cast<int>(std::ranges::count_if(
        other.labels, [&](Label label) { return value(0).is_sparse_in(label); }));
  };
  for (int tier = 0; tier < count_of(values_); ++tier) {
    const bool is_top = values_[tier] == top();
    const int reader = is_top ? top() : value(tier + 1).right;
    const int coordinates = reader == no_value ? 0 : count_sparse(problem.piece[reader]);
    tiers_.push_back(
        {count_sparse(value(tier)), std::min(coordinates, max_coordinates) + (tier > 0 ? 1 : 0)});
  }
}

const Value& Chain::value(int tier) const { return problem_->piece[values_[tier]]; }

void Chain::arrange(const Tiling& tiling, int depth) {
  loops_.assign(tiling.loops.begin(), tiling.loops.begin() + depth);
  const auto loop_over = [&](Label label) {
    return std::ranges::find(loops_, label, &Loop::label);
  };
  const Labels& sparse = value(0).labels;
  const double entries = value(0).fibres;

  // A loop over an inner label passes over part of every fibre in the range of the outer ones.
  std::array<double, max_dimensions + 1> tiles{1};  // along the leading labels
  std::array<double, max_dimensions + 1> places{1};
  searches_ = 1;
  for (int i = 0; i < count_of(sparse); ++i) {
    const auto loop = loop_over(sparse[i]);
    const bool is_looped = loop != loops_.end();
    if (is_looped) searches_ = std::min(entries / tiles[i], places[i]);
    tiles[i + 1] = tiles[i] * static_cast<double>(is_looped ? loop->count() : 1);
    places[i + 1] =
        places[i] * static_cast<double>(is_looped ? loop->block : problem_->extents[sparse[i]]);
  }
  tiles_ = tiles[sparse.size()];

  const Machine& machine = problem_->machine;
  const double wanted =
      machine.is_cpu() ? std::min(rows_bytes_of_a_thread * machine.threads, most_cpu_rows_bytes)
                       : gpu_rows_bytes;
  const double elements = std::min(wanted, rows_share * memory_) /
                          std::max(count_of(tiers_) - 2, 1) /
                          static_cast<double>(size_of(problem_->work_type));
  for (int i = 0; i < count_of(tiers_); ++i) {
    Tier& tier = tiers_[i];
    const double fibres = value(i).fibres;
    tier.fibres = fibres_in_parts(fibres, entries, tiles_ / tiles[tier.sparse_labels]) / tiles_;
    tier.row = 1;
    for (const Label label : value(i).labels) {
      if (has(sparse, label)) continue;
      const auto loop = loop_over(label);
      tier.row *=
          static_cast<double>(loop == loops_.end() ? problem_->extents[label] : loop->block);
    }
    const double most = std::min(count_margin * fibres, places[tier.sparse_labels]);
    tier.most_fibres = std::max(std::floor(std::min(elements / tier.row, most)), 1.0);
  }
  size_trees(tiling, depth);
}

void Chain::size_trees(const Tiling& tiling, int depth) {
  tree_bytes_ = tiers_.front().fibres * static_cast<double>(size_of(problem_->work_type));
  double least = least_list_bytes;
  for (const Tier& tier : tiers_) {
    tree_bytes_ += tier.fibres * tier.lists * index_bytes;
    least += tier.lists * least_list_bytes;
  }
  const double tile_bytes = (count_margin * tree_bytes_) + tile_margin_bytes;
  const auto whole_units = [](double bytes) { return std::ceil(bytes / 256) * 256; };
  chunk_bytes_ =
      whole_units(std::max(least, std::min({tile_bytes, chunk_share * memory_, most_chunk_bytes})));

  // The outermost loops over the operand never come back to a tile.
  double alive = tiles_;
  for (lasting_loops_ = 0; lasting_loops_ < depth; ++lasting_loops_) {
    const Loop& loop = tiling.loops[lasting_loops_];
    if (!value(0).is_sparse_in(loop.label)) break;
    alive /= static_cast<double>(loop.count());
  }
  const bool is_reused = std::ranges::any_of(
      loops_, [&](const Loop& loop) { return !value(0).is_sparse_in(loop.label); });
  kept_bytes_ =
      is_reused ? whole_units(std::min(alive * tile_bytes, kept_trees_share * memory_)) : 0;
  kept_share_ = std::min(kept_bytes_ / (alive * tile_bytes), 1.0);
}

double Chain::mean_row(const Labels& labels) const {
  double row = 1;
  for (const Label label : labels) {
    if (value(0).is_sparse_in(label)) continue;
    const auto loop = std::ranges::find(loops_, label, &Loop::label);
    row *= static_cast<double>(problem_->extents[label]) /
           static_cast<double>(loop == loops_.end() ? 1 : loop->count());
  }
  return row;
}

LevelWork Chain::work(int tier) const {
  const Piece& piece = problem_->piece;
  const Value& step = value(tier);
  return {tiers_[tier - 1].fibres,
          tiers_[tier].fibres,
          mean_row(labels_in_step(piece, step)),
          mean_row(value(tier - 1).labels),
          step.right == no_value ? 0 : mean_row(piece[step.right].labels),
          mean_row(step.labels)};
}

double Chain::chunks() const {
  double chunks = tree_bytes_ / chunk_bytes_;
  for (int tier = 1; tier + 1 < count_of(tiers_); ++tier)
    chunks = std::max(chunks, tiers_[tier].fibres / tiers_[tier].most_fibres);
  return std::max(chunks, 1.0);
}

double Chain::tree_seconds() const {
  return (tiers_.front().fibres * entry_seconds) + (searches_ * search_seconds) +
         (chunks() / problem_->machine.rates.launches);
}

double Chain::builds(double runs) const {
  return (kept_share_ * std::min(runs, tiles_)) + ((1 - kept_share_) * runs);
}

}  // namespace einfold
