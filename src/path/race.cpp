#include "path/race.h"

#include "path/bisection.h"
#include "path/elimination.h"
#include "path/greedy.h"
#include "path/refine.h"
#include "path/sweep.h"

namespace einfold {
namespace {

// The sweeps of annealing that the whole race has for each start.
constexpr double sweeps_per_trial = 5000;
constexpr int max_starts = 512;

// Each rung keeps this share of the last, until fewer than `finalists` would remain.
constexpr double survivors = 0.5;
constexpr double finalists = 2;

// The share of a start's first budget that goes to building trees. The hasty share applies when
// annealing is too short to make up for a bad start.
constexpr double building_share = 0.15;
constexpr double hasty_building_share = 0.6;
constexpr double hasty_sweeps = 500;

// Annealing begins at a random point of the cooling curve in these ranges. A hot one can escape a
// bad start, and a cool one keeps a good start.
constexpr double hottest_start = 0;
constexpr double coolest_start = 0.75;
constexpr double hottest_restart = 0.1;
constexpr double coolest_restart = 0.75;

// With the fewer sweeps annealing stays at the cold end. With the more it may use the whole curve.
constexpr double quenching_sweeps = 30;
constexpr double melting_sweeps = 2000;

// A start with this many times the bits of the known cost, plus a margin, is not worth scoring.
constexpr double hopeless_factor = 3;
constexpr double hopeless_margin = 64;

constexpr std::array builders{sweep_tree, elimination_tree, random_greedy_tree, bisection_tree};

// A tree that is melted needs many sweeps to recover, so with few it stays cool.
double starting_point(double hottest, double coolest, double sweeps, Generator& random) {
  const double affordable = 1 - (std::log(std::max(sweeps, 1.0) / quenching_sweeps) /
                                 std::log(melting_sweeps / quenching_sweeps));
  return std::clamp(affordable, std::lerp(hottest, coolest, random.uniform()), 1.0);
}

// The number of entrants in each rung. Against a clock, no thread is left idle.
std::vector<int> plan_rungs(const Expression& expression, Effort effort, int threads) {
  const int workers = std::isfinite(effort.seconds) ? threads : 1;
  const double affordable = effort.expected_work() * workers / work_per_trial(expression);
  std::vector<int> counts;
  auto count = std::clamp<double>(affordable, builders.size(), max_starts);
  for (; count >= finalists; count *= survivors) {
    counts.push_back(static_cast<int>(round_up(std::lround(count), workers)));
  }
  return counts;
}

class Race {
 public:
  Race(const Expression& expression, const Objective& objective, double known_cost)
      : expression_(expression),
        objective_(objective),
        ceiling_((hopeless_factor * (known_cost - unit_bits())) + hopeless_margin + unit_bits()) {}

  Scored run(Generator& random, Budget& budget) {
    Watch& watch = budget.watch();
    const std::vector<int> counts = plan_rungs(expression_, budget.left(), watch.threads());
    for (int rung = 0; rung < count_of(counts); ++rung) {
      field_.resize(counts[rung]);
      const Effort effort = budget.left() * (1.0 / (count_of(counts) - rung));
      run_rung(effort, watch, random.next());
      if (std::isfinite(effort.work)) budget.spend(effort.work);
    }
    return std::move(field_.front());
  }

 private:
  double unit_bits() const { return std::log2(objective_.model.per_multiplication); }

  // Gives each entrant an equal part of the effort, and sorts them by their results.
  void run_rung(Effort effort, Watch& watch, std::uint64_t seed) {
    const int count = count_of(field_);
    const double end = watch.poll() + effort.seconds;
    watch.run(count, [&](int index) {
      const auto tasks_left = static_cast<double>(ceil_div(count - index, watch.threads()));
      Budget budget(watch, {effort.work / count, (end - watch.poll()) / tasks_left});
      Generator random(Generator(seed + index).next());
      if (!budget.exhausted()) train(index, random, budget);
    });
    std::ranges::stable_sort(field_, {}, &Scored::cost);
    for (Scored& entrant : field_) {
      if (entrant.cost > field_.front().cost + hopeless_margin) entrant = field_.front();
    }
  }

  // Builds the entrant's first tree if it has none, and anneals it.
  void train(int index, Generator& random, Budget& budget) {
    Scored& entrant = field_[index];
    const double sweeps = sweeps_left(expression_, budget);
    if (entrant.cost < HUGE_VAL) {
      const double from = starting_point(hottest_restart, coolest_restart, sweeps, random);
      entrant.keep_better(refine(expression_, entrant.tree, objective_, from, random, budget));
      return;
    }
    const Scored start = build_start(index, random, budget);
    if (start.cost == HUGE_VAL) return;
    entrant =
        objective_.slices() ? fit_and_score(expression_, start.tree, objective_, budget) : start;
    if (budget.exhausted()) return;
    const double from = starting_point(hottest_start, coolest_start, sweeps, random);
    entrant.keep_better(refine(expression_, start.tree, objective_, from, random, budget));
  }

  // The best of as many trees of one kind as fit a share of the budget.
  Scored build_start(int index, Generator& random, Budget& budget) const {
    const bool hasty = sweeps_left(expression_, budget) < hasty_sweeps;
    const double share = hasty ? hasty_building_share : building_share;
    Scored best;
    while (budget.progress() < (best.cost < HUGE_VAL ? share : 1)) {
      std::optional<Tree> tree = builders[index % builders.size()](expression_, random, budget);
      if (!tree) break;
      const double ceiling = std::min(best.cost, ceiling_);
      best.keep_better(score(expression_, std::move(*tree), objective_.model, budget, ceiling));
    }
    return best;
  }

  const Expression& expression_;
  const Objective& objective_;
  double ceiling_;
  std::vector<Scored> field_;
};

}  // namespace

double work_per_trial(const Expression& expression) {
  return sweeps_per_trial * count_of(expression.inputs);
}

Scored race(const Expression& expression, const Objective& objective, double known_cost,
            Generator& random, Budget& budget) {
  if (expression.inputs.size() < 3)
    return fit_and_score(expression, greedy_tree(expression), objective, budget);
  return Race(expression, objective, known_cost).run(random, budget);
}

}  // namespace einfold
