#include "contract/schedule/tiler.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

namespace einfold {
namespace {

constexpr int max_candidates = 48;
constexpr int max_lone_starts = 6;

// Enough for one step with 64 dimensions in each operand.
constexpr int max_loops = 128;

// One unit of work is one value or label evaluated, and takes about `seconds_per_work`. The search
// may take `time_share` of the stage's modelled time, between `least_work` and `most_work`.
constexpr double seconds_per_work = 10e-9;
constexpr double time_share = 0.02;
constexpr double least_work = 4e4;
constexpr double most_work = 4e7;

// The gain from halving a label changes slowly, so only this many best labels are evaluated again.
constexpr int labels_judged_again = 6;

// A change must gain this share, so that the search ends and prefers the simpler nest.
constexpr double least_gain = 1e-3;

// A hoisted value below this share of the memory is not worth recomputing to save memory.
constexpr double least_sunk_share = 1.0 / 256;

// Kernel tiles have power-of-two sides, so a block that is no multiple wastes part of a tile.
Index aligned(Index block) {
  if (block >= 1024) return round_up(block, 128);
  if (block >= 96) return round_up(block, 32);
  return block >= 24 ? round_up(block, 8) : block;
}

// The nearest whole number of a store's chunks, or else an even part of one.
Index in_chunks(Index block, Index chunk) {
  const Index chunks = (block + (chunk / 4)) / chunk;
  return chunks > 0 ? chunks * chunk : ceil_div(chunk, ceil_div(chunk, block));
}

class Tiler {
 public:
  Tiler(const Problem& problem, const TilerEffort& effort, const Deadline& deadline)
      : problem_(problem),
        effort_(effort),
        deadline_(deadline),
        model_(problem),
        may_loop_(problem.extents.size()),
        in_result_(problem.extents.size()),
        groups_(orderable_groups(problem)) {
    for (const Value& value : problem.piece) {
      for (const Label label : value.labels) may_loop_[label] = true;
      evaluation_work_ += 1 + count_of(value.labels);
      if (!value.home || !value.home->store_chunks) continue;
      chunks_.resize(problem.extents.size(), 1);
      for (int axis = 0; axis < count_of(value.labels); ++axis) {
        Index& chunk = chunks_[value.labels[axis]];
        chunk = std::max(chunk, value.home->chunk_along(axis));
      }
    }
    const auto& allowed = problem.limits.in_place;
    for (const Label label : problem.piece.back().labels) {
      in_result_[label] = true;
      may_loop_[label] = !allowed || has(*allowed, label);
    }
  }

  std::optional<Tiled> run() {
    if (!problem_.limits.sliced.empty()) return around_slices();
    for (const Tiling& hint : effort_.hints) fit(evaluate(adopt(hint)));
    // A caller that sets `worst_score` has a fallback, so the search may give up without a tiling.
    const auto needs_more = [&] { return !best_ && (std::isinf(effort_.worst_score) || !spent()); };
    if (needs_more() || (!effort_.hints_only && !deadline_.has_passed())) {
      const Tiled untiled = evaluate({});
      Labels lone = candidates(untiled.tiling);
      lone.resize(std::min(count_of(lone), max_lone_starts));
      offer(shrink(untiled));
      loop_over_groups();
      for (const Label label : lone) {
        if (best_ ? exhausted() : spent()) break;
        offer(shrink(loop_alone(untiled, label)));
      }
    }
    if (needs_more()) offer(shrink(evaluate({.pipelined = false})));
    for (bool better = best_.has_value(); better && !exhausted();) better = improve(*best_);
    return best_;
  }

 private:
  using Merits = std::map<Label, double>;

  Tiled evaluate(Tiling tiling) {
    work_ += evaluation_work_;
    const Cost cost = model_.evaluate(tiling);
    return {std::move(tiling), cost};
  }

  std::optional<Tiled> around_slices() {
    Tiling slices;
    for (const Label label : problem_.limits.sliced) {
      if (!may_loop_[label]) return std::nullopt;
      slices = with_count(std::move(slices), label, problem_.extents[label]);
    }
    for (const bool pipelined : {true, false}) {
      slices.pipelined = pipelined;
      fit(evaluate(slices));
      if (best_) break;
    }
    return best_;
  }

  // No single loop shows the gain of ordered ones, and their order decides which steps are hoisted.
  void loop_over_groups() {
    for (const LabelGroup& group : groups_) {
      Labels order = group.labels;
      std::ranges::sort(order);
      int tried = 0;
      do {
        Tiling tiling;
        for (const Label label : order) tiling = with_count(std::move(tiling), label, 2);
        offer(shrink(loop_alone(evaluate(std::move(tiling)), order.front())));
      } while (++tried < max_lone_starts && !deadline_.has_passed() &&
               std::ranges::next_permutation(order).found);
    }
  }

  // Makes a nest fit by adding loops, or by recomputing large hoisted values.
  void fit(const Tiled& tiled) {
    const auto memory = static_cast<double>(problem_.limits.memory);
    Tiled sunk = tiled;
    for (double share = 0.25;
         share >= least_sunk_share && !fits(sunk) && tiled.cost.hoisted_seconds > 0; share /= 2) {
      sunk.tiling.max_hoisted_bytes = std::min(share * memory, sunk.tiling.max_hoisted_bytes);
      sunk = evaluate(std::move(sunk.tiling));
    }
    if (sunk.cost.memory < tiled.cost.memory) offer(shrink(std::move(sunk)));
    offer(shrink(tiled));
  }

  bool fits(const Tiled& tiled) const {
    return tiled.cost.memory <= static_cast<double>(problem_.limits.memory);
  }

  bool spent() const { return work_ > most_work * effort_.share; }

  bool exhausted() const {
    const double seconds = best_ ? best_->cost.seconds : 0;
    const double worthwhile = std::min(seconds * time_share / seconds_per_work, most_work);
    return work_ > std::max(worthwhile * effort_.share, least_work) || deadline_.has_passed();
  }

  bool offer(const std::optional<Tiled>& tiled) {
    if (!tiled || !fits(*tiled)) return false;
    if (best_ && !(tiled->cost.score < best_->cost.score * (1 - least_gain))) return false;
    best_ = tiled;
    return true;
  }

  Index block_of(const Tiling& tiling, Label label) const {
    const auto loop = std::ranges::find(tiling.loops, label, &Loop::label);
    return loop == tiling.loops.end() ? problem_.extents[label] : loop->block;
  }

  Index count_in(const Tiling& tiling, Label label) const {
    return ceil_div(problem_.extents[label], block_of(tiling, label));
  }

  bool are_in_one_group(Label first, Label second) const {
    return std::ranges::any_of(groups_, [&](const LabelGroup& group) {
      return has(group.labels, first) && has(group.labels, second);
    });
  }

  // Cuts a label into about `count` even blocks. A new loop is the innermost of its kind. The loops
  // of a group keep one block, since they could not be ordered otherwise.
  Tiling with_count(Tiling tiling, Label label, Index count) const {
    const Index extent = problem_.extents[label];
    const Index even = ceil_div(extent, std::clamp<Index>(count, 1, extent));
    const bool keeps_count = ceil_div(extent, aligned(even)) * 16 >= ceil_div(extent, even) * 15;
    Index block = keeps_count ? aligned(even) : even;
    if (!chunks_.empty() && chunks_[label] > 1 && even < extent)
      block = in_chunks(even, chunks_[label]);
    const int output = in_result_[label] ? 1 : 0;
    auto& loops = tiling.loops;
    const auto loop = std::ranges::find(loops, label, &Loop::label);
    for (Loop& other : loops) {
      if (block == extent || !are_in_one_group(label, other.label)) continue;
      if (loop == loops.end()) block = std::min(block, other.block);
      other.block = block;
    }
    if (loop != loops.end() && block < extent) {
      loop->block = block;
    } else if (loop != loops.end()) {
      loops.erase(loop);
      tiling.output_loops -= output;
    } else if (block < extent) {
      loops.insert(output == 1 ? loops.begin() + tiling.output_loops : loops.end(),
                   {label, extent, block});
      tiling.output_loops += output;
    }
    return tiling;
  }

  Tiling halved(const Tiling& tiling, Label label) const {
    return with_count(tiling, label, 2 * count_in(tiling, label));
  }

  Tiling adopt(const Tiling& hint) const {
    Tiling tiling{.pipelined = hint.pipelined, .max_hoisted_bytes = hint.max_hoisted_bytes};
    for (const Loop& loop : hint.loops) {
      if (may_loop_[loop.label]) tiling = with_count(tiling, loop.label, loop.count());
    }
    return tiling;
  }

  // The labels that can still be cut, starting with the largest tile's. With `buffered`, only tiles
  // that take memory count.
  Labels candidates(const Tiling& tiling, bool buffered = false) {
    evaluate(tiling);
    const Body& body = model_.body();
    std::vector<int> values(problem_.piece.size());
    std::iota(values.begin(), values.end(), 0);
    std::ranges::stable_sort(values, std::greater{}, [&](int i) { return body[i].elements; });
    Labels labels;
    for (const int value : values) {
      if (buffered && (body[value].slot_bytes == 0 || body[value].whole)) continue;
      for (const Label label : problem_.piece[value].labels) {
        if (!may_loop_[label] || block_of(tiling, label) <= 1) continue;
        if (!has(labels, label)) labels.push_back(label);
        if (count_of(labels) == max_candidates) return labels;
      }
    }
    return labels;
  }

  // Halves one label's block until the tiling fits and halving no longer lowers the score.
  Tiled loop_alone(Tiled tiled, Label label) {
    for (bool first = true; block_of(tiled.tiling, label) > 1; first = false) {
      Tiled next = evaluate(halved(tiled.tiling, label));
      if (!first && fits(tiled) && next.cost.score >= tiled.cost.score) break;
      tiled = std::move(next);
    }
    return tiled;
  }

  // The labels that have no merit yet, and the `labels_judged_again` labels with the highest merit.
  Labels promising(const Tiling& tiling, Label spared, const Merits& merits) {
    const auto merit_of = [&](Label label) {
      const auto found = merits.find(label);
      return found == merits.end() ? HUGE_VAL : found->second;
    };
    Labels labels = candidates(tiling, true);
    std::erase(labels, spared);
    if (deadline_.has_passed()) labels.resize(std::min<size_t>(labels.size(), 1));
    std::ranges::stable_sort(labels, std::greater{}, merit_of);
    const auto unjudged =
        std::ranges::count_if(labels, [&](Label label) { return std::isinf(merit_of(label)); });
    labels.resize(std::min<size_t>(labels.size(), unjudged + labels_judged_again));
    return labels;
  }

  // Until the tiling fits, halves the label that frees the most memory for the time added.
  std::optional<Tiled> shrink(Tiled tiled, Label spared = no_label) {
    Merits merits;
    while (!fits(tiled)) {
      if (deadline_.has_passed() && (best_ || effort_.is_optional)) return std::nullopt;
      std::optional<Tiled> chosen;
      double best_merit = 0;
      for (const Label label : promising(tiled.tiling, spared, merits)) {
        Tiled next = evaluate(halved(tiled.tiling, label));
        const double freed = std::log(tiled.cost.pressure / next.cost.pressure);
        const double added = std::max(0.0, std::log(next.cost.score / tiled.cost.score));
        const double merit = merits[label] = freed / (added + 0.01);
        if (chosen && !(merit > best_merit)) continue;
        chosen = std::move(next);
        best_merit = merit;
      }
      // Loops can still win time back by overlap, but never more than a small factor.
      const double hopeless =
          4 * std::min(effort_.worst_score, best_ ? best_->cost.score : HUGE_VAL);
      if (!chosen || count_of(chosen->tiling.loops) > max_loops || chosen->cost.score > hopeless) {
        return std::nullopt;
      }
      tiled = std::move(*chosen);
    }
    return tiled;
  }

  // Tries each neighbour of the best tiling. `best` aliases `*best_`, and changes with offer().
  bool improve(const Tiled& best) {
    Tiling flipped = best.tiling;
    flipped.pipelined = !flipped.pipelined;
    bool better = offer(evaluate(std::move(flipped)));
    Labels labels;
    for (const Loop& loop : best.tiling.loops) labels.push_back(loop.label);
    add_labels(labels, candidates(best.tiling));
    for (const Label label : labels) {
      while (!exhausted() && recount(best, label)) better = true;
    }
    for (int i = 1; i < count_of(best.tiling.loops) && !exhausted(); ++i) {
      // A loop that is better further out keeps moving.
      for (int at = i; at > 0 && at != best.tiling.output_loops; --at) {
        Tiling swapped = best.tiling;
        std::swap(swapped.loops[at - 1], swapped.loops[at]);
        if (!offer(evaluate(std::move(swapped)))) break;
        better = true;
      }
    }
    return better;
  }

  bool recount(const Tiled& best, Label label) {
    const Index count = count_in(best.tiling, label);
    const Index devices = problem_.machine.device_count();
    const Index step = std::max<Index>(1, count / 4);
    Index previous = count;
    for (const Index other : {round_up(count, devices), count * 2, count + step, count * 8,
                              Index{1}, count / 2, count - step}) {
      const Index tried = std::clamp<Index>(other, 1, problem_.extents[label]);
      if (tried == count || tried == std::exchange(previous, tried)) continue;
      if (offer(shrink(evaluate(with_count(best.tiling, label, tried)), label))) return true;
    }
    return false;
  }

  const Problem& problem_;
  const TilerEffort& effort_;
  const Deadline& deadline_;
  TilingModel model_;
  std::vector<bool> may_loop_;  // for each label
  std::vector<bool> in_result_;
  std::span<const LabelGroup> groups_;  // of the result
  std::vector<Index> chunks_;           // for each label, if the piece reads or writes a store
  std::optional<Tiled> best_;
  double evaluation_work_ = 0;
  double work_ = 0;
};

}  // namespace

std::optional<Tiled> find_tiling(const Problem& problem, const TilerEffort& effort,
                                 const Deadline& deadline) {
  return Tiler(problem, effort, deadline).run();
}

}  // namespace einfold
