#include "contract/gradient/nest_search.h"

#include <algorithm>

#include "base/errors.h"
#include "contract/schedule/sparse_job.h"
#include "path/search.h"
#include "runtime/allowance.h"

namespace einfold::gradient {
namespace {

constexpr double most_iterations = 0x1p50;

// With this many iterations for each device, an uneven deal costs little.
constexpr double ample_iterations = 8;

// A hoisted value and its adjoint stay throughout, so a large one may be better made each time.
constexpr double hoisted_share = 1.0 / 32;

// A sweep gets a tree of its own only if it takes this long, and loses this much to lack of memory.
constexpr double least_searched_seconds = 2;
constexpr double least_searched_loss = 1.1;

class NestSearch {
 public:
  NestSearch(const Setting& setting, const NestGoal& goal)
      : setting_(setting),
        goal_(goal),
        job_(setting.task.job),
        working_(Allowance(setting.machine).working),
        model_(cost_model(setting.machine.rates, job_.work_type)),
        seconds_(goal.seconds_to_beat) {}

  std::optional<Sweep> run() {
    const double unlimited = add_loops(goal_.tree);
    if (!job_.keeps_slices && !goal_.tree.sliced.empty()) add_loops({goal_.tree.pairs});
    if (goal_.may_change_tree && !nests_.empty() && seconds_ > least_searched_seconds &&
        seconds_ > least_searched_loss * unlimited) {
      add_loops(tree_for(nests_.back()));
    }
    for (; !nests_.empty(); nests_.pop_back()) {
      if (std::optional<Sweep> sweep = compile_sweep(setting_, nests_.back())) return sweep;
    }
    return std::nullopt;
  }

 private:
  Expression tile_of(const Nest& nest) const {
    Expression tile = job_.expression;
    for (const Loop& loop : nest.tiling.loops) tile.extents[loop.label] = loop.block;
    return tile;
  }

  // The best tree whose values are no larger than this nest's.
  Tree tree_for(const Nest& nest) const {
    const SearchSettings& search = goal_.search;
    return find_tree(job_.expression,
                     {.seconds = search.seconds,
                      .trials = search.trials,
                      .seed = search.seed,
                      .threads = setting_.machine.threads,
                      .max_elements = largest_result(tile_of(nest), nest.tree),
                      .model = model_,
                      .cost_per_second = static_cast<double>(setting_.machine.device_count()),
                      .seconds_to_beat = seconds_,
                      .should_stop = goal_.should_stop},
                     nest.tree);
  }

  // Halves blocks until more loops can only cost time. Returns the time that the tree's own slices
  // would take with no limit on memory.
  double add_loops(const Tree& tree) {
    Nest nest{{tree.pairs}, {}};
    for (const Label label : tree.sliced)
      nest.tiling.loops.push_back({label, job_.expression.extents[label], 1});
    const double workers = setting_.ranks * setting_.machine.device_count();
    std::optional<double> unlimited;
    while (nest.tiling.iterations() <= most_iterations) {
      check_stop(goal_.should_stop);
      const NestCost cost = enter(nest);
      if (!unlimited) unlimited = cost.least_seconds;
      const double iterations = nest.tiling.iterations();
      const bool is_dealt = workers == 1 || iterations >= ample_iterations * workers;
      if (!cost.has_room || working_ < least_tiled_bytes ||
          (is_dealt && cost.least_seconds >= seconds_) || !halve(nest)) {
        break;
      }
    }
    return unlimited.value_or(HUGE_VAL);
  }

  NestCost enter(Nest nest) {
    const auto weigh = [&] {
      const NestCost cost = cost_of(setting_, nest);
      if (cost.seconds < seconds_) {
        seconds_ = cost.seconds;
        nests_.push_back(nest);
      }
      return cost;
    };
    const NestCost cost = weigh();
    if (nest.tiling.loops.empty() || cost.least_seconds >= seconds_) return cost;
    nest.tiling.max_hoisted_bytes = hoisted_share * static_cast<double>(working_);
    weigh();
    return cost;
  }

  // Halves the block of the label that shrinks the values most for the work that it repeats.
  bool halve(Nest& nest) const {
    const Expression tile = tile_of(nest);
    std::vector<double> work_with(tile.extents.size());
    std::vector<double> size_with(tile.extents.size());
    double work = 0;
    double size = 0;
    LabelTracker tracker(tile);
    for (const auto& [left, right] : nest.tree.pairs) {
      const Labels labels = tracker.step_labels(left, right);
      const double read = tile.volume(tracker.labels(left)) + tile.volume(tracker.labels(right));
      const Labels& kept = tracker.labels(tracker.consume(left, right));
      const double elements = tile.volume(kept);
      const double seconds = (model_.per_multiplication * tile.volume(labels)) +
                             (model_.per_element * (read + elements));
      work += seconds + model_.per_step;
      for (const Label label : labels) work_with[label] += seconds;
      // The square stands for the largest values, which must fit whatever is recomputed.
      size += elements * elements;
      for (const Label label : kept) size_with[label] += elements * elements;
    }
    Label best = no_label;
    double best_score = 0;
    for (Label label = 0; label < count_of(tile.extents); ++label) {
      const double saved = -std::log1p(-0.75 * size_with[label] / size);
      const double score = saved / (std::log(2 - (work_with[label] / work)) + 1e-2);
      if (tile.extents[label] == 1 || !(score > best_score)) continue;
      best = label;
      best_score = score;
    }
    if (best == no_label) return false;
    std::vector<Loop>& loops = nest.tiling.loops;
    if (std::ranges::count(loops, best, &Loop::label) == 0) insert_loop(best, nest);
    std::ranges::find(loops, best, &Loop::label)->block = ceil_div(tile.extents[best], 2);
    return true;
  }

  // The loops stay in the order that hoists the most work.
  void insert_loop(Label added, Nest& nest) const {
    Tree sliced{nest.tree.pairs, {added}};
    for (const Loop& loop : nest.tiling.loops) sliced.sliced.push_back(loop.label);
    const Shape blocks = tile_of(nest).extents;
    nest.tiling.loops.clear();
    for (const Label label : slice_tree(job_.expression, sliced, {.model = model_}))
      nest.tiling.loops.push_back({label, job_.expression.extents[label], blocks[label]});
  }

  const Setting& setting_;
  const NestGoal& goal_;
  const Job& job_;
  Index working_;
  CostModel model_;
  double seconds_;           // of the best so far
  std::vector<Nest> nests_;  // each is better than those before it
};

}  // namespace

std::optional<Sweep> find_sweep(const Setting& setting, const NestGoal& goal) {
  return NestSearch(setting, goal).run();
}

}  // namespace einfold::gradient
