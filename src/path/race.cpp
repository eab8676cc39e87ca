#include "path/race.h"

#include "path/bisection.h"
#include "path/elimination.h"
#include "path/greedy.h"
#include "path/refine.h"
#include "path/sweep.h"

namespace einfold {
namespace {

// The sweeps of annealing that the whole race has for each start.
constexpr double sweeps_per_trial = 10000;
constexpr int max_starts = 512;

// Each rung keeps this share of the last, until fewer than `finalists` would remain.
constexpr double survivors = 0.5;
constexpr double finalists = 2;

// The share of a start's first budget that goes to building trees. It is larger when annealing is
// too short to make up for a bad start.
constexpr double building_share = 0.15;
constexpr double hasty_building_share = 0.6;
constexpr double hasty_sweeps = 500;

// Annealing begins at a random point of the cooling curve in these ranges. A hot one can escape a
// bad start, and a cool one keeps a good start.
constexpr double hottest_start = 0;
constexpr double coolest_start = 0.75;
constexpr double hottest_restart = 0.4;
constexpr double coolest_restart = 0.75;

// With this few sweeps annealing stays at the cold end, and with this many it may use the whole
// curve.
constexpr double quenching_sweeps = 30;
constexpr double melting_sweeps = 2000;

constexpr std::array builders{elimination_tree, random_greedy_tree, sweep_tree, bisection_tree};

// The best of as many trees of one kind as fit a share of the budget.
Scored build_start(const Expression& expression, const Objective& objective, int kind,
                   Generator& random, Budget& budget) {
  const double sweeps = budget.left().expected_work() / count_of(expression.inputs);
  const double share = sweeps < hasty_sweeps ? hasty_building_share : building_share;
  Scored best;
  do {
    std::optional<Tree> tree = builders[kind % builders.size()](expression, random, budget);
    if (tree) best.keep_better(score(expression, std::move(*tree), objective.model, budget));
  } while (budget.progress() < share);
  return best;
}

// A tree that is melted needs many sweeps to recover, so with few it stays cool.
double starting_point(double hottest, double coolest, double sweeps, Generator& random) {
  const double affordable = 1 - (std::log(std::max(sweeps, 1.0) / quenching_sweeps) /
                                 std::log(melting_sweeps / quenching_sweeps));
  return std::clamp(affordable, std::lerp(hottest, coolest, random.uniform()), 1.0);
}

// Builds the entrant's first tree if it has none, and anneals it.
void train(const Expression& expression, const Objective& objective, int kind, Generator& random,
           Budget& budget, Scored& entrant) {
  const double sweeps = budget.left().expected_work() / count_of(expression.inputs);
  if (entrant.cost < HUGE_VAL) {
    const double from = starting_point(hottest_restart, coolest_restart, sweeps, random);
    entrant.keep_better(refine(expression, entrant.tree, objective, from, random, budget));
    return;
  }
  const Scored start = build_start(expression, objective, kind, random, budget);
  if (start.cost == HUGE_VAL) return;
  entrant = objective.slices() ? fit_and_score(expression, start.tree, objective, budget) : start;
  if (budget.exhausted()) return;
  const double from = starting_point(hottest_start, coolest_start, sweeps, random);
  entrant.keep_better(refine(expression, start.tree, objective, from, random, budget));
}

// Gives each entrant an equal part of the effort, and sorts them by their results.
void run_rung(const Expression& expression, const Objective& objective, Effort effort, Watch& watch,
              Generator& random, std::vector<Scored>& field) {
  const int count = count_of(field);
  const double end = watch.poll() + effort.seconds;
  const std::uint64_t seed = random.next();
  watch.run(count, [&](int index) {
    const auto turns_left = static_cast<double>(ceil_div(count - index, watch.threads()));
    Budget budget(watch, {effort.work / count, (end - watch.poll()) / turns_left});
    if (budget.exhausted()) return;
    Generator own(Generator(seed + index).next());
    train(expression, objective, index, own, budget, field[index]);
  });
  std::ranges::stable_sort(field, {}, &Scored::cost);
}

// The number of entrants in each rung. Against a clock, no thread is left idle.
std::vector<int> plan_rungs(const Expression& expression, Effort effort, int threads) {
  const int seats = std::isfinite(effort.seconds) ? threads : 1;
  const double affordable = effort.expected_work() * seats / work_per_trial(expression);
  std::vector<int> counts;
  for (double count = std::clamp<double>(affordable, builders.size(), max_starts);;
       count *= survivors) {
    counts.push_back(static_cast<int>(round_up(std::lround(count), seats)));
    if (count * survivors < finalists) return counts;
  }
}

}  // namespace

double work_per_trial(const Expression& expression) {
  return sweeps_per_trial * std::max(count_of(expression.inputs), 16);
}

Scored race(const Expression& expression, const Objective& objective, Generator& random,
            Budget& budget) {
  Watch& watch = budget.watch();
  const std::vector<int> counts = plan_rungs(expression, budget.left(), watch.threads());
  std::vector<Scored> field(counts.front());
  for (int rung = 0; rung < count_of(counts); ++rung) {
    field.resize(counts[rung]);
    const Effort effort = budget.left() * (1.0 / (count_of(counts) - rung));
    run_rung(expression, objective, effort, watch, random, field);
    if (std::isfinite(effort.work)) budget.spend(effort.work);
  }
  return std::move(field.front());
}

}  // namespace einfold
