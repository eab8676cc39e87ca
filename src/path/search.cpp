#include "path/search.h"

#include "base/errors.h"
#include "path/anneal.h"
#include "path/greedy.h"
#include "path/optimal.h"
#include "path/race.h"
#include "path/refine.h"
#include "path/simplify.h"
#include "path/slicing.h"

namespace einfold {
namespace {

// By default a search takes this share of the expected run time, between these limits.
constexpr double run_time_share = 0.1;
constexpr double min_default_work = 0.002 * work_per_second;
constexpr double max_default_work = 30 * work_per_second;

// Few operands have few trees. More work than this, times their count squared, finds no better one.
constexpr double saturating_work = 2e4;

// Each round by default is this many times the last. The first has this many sweeps.
constexpr double round_growth = 4;
constexpr double first_round_sweeps = 500;

// A given effort starts with a short round, whose cost tells which steps are negligible.
constexpr double pilot_share = 0.03;

// Simplification takes steps that all together cost this many bits less than the best tree.
constexpr double negligible_bits = 7;

// Shares of a round. The rest polishes the tree of the whole network, from a cool point.
constexpr double simplifying_share = 0.2;
constexpr double racing_share = 0.96;
constexpr double polishing_point = 0.9;

// A race with fewer sweeps may not beat the best tree so far, so polishing gets a larger share.
constexpr double short_race_sweeps = 2000;
constexpr double short_racing_share = 0.7;

// Tasks that run this much past the given seconds are abandoned.
constexpr double tolerated_overrun = 1.03;

constexpr int max_exact_operands = 16;

// Slicing a given tree: the sweeps of one annealing, how many are tried, and the largest tree.
constexpr double slicing_sweeps = 2000;
constexpr int slicing_attempts = 8;
constexpr int max_resliced_operands = 4096;

Objective objective_of(const SearchGoal& goal) {
  const auto is_amount = [](double value) { return value >= 0 && std::isfinite(value); };
  if (!is_amount(goal.seconds.value_or(0))) {
    fail_value("the search's time is ", format_number(goal.seconds.value_or(0)),
               " seconds, but must be finite and at least 0.");
  }
  if (goal.trials.value_or(0) < 0) {
    fail_value("the search's count of trials is ", goal.trials.value_or(0),
               ", but must be at least 0.");
  }
  const Objective objective{goal.model, goal.max_elements.value_or(HUGE_VAL)};
  if (std::isnan(objective.max_elements) || objective.max_elements < 1) {
    fail_value("the limit on intermediates is ", format_number(objective.max_elements),
               " elements, but must be at least 1.");
  }
  const CostModel& model = goal.model;
  if (!is_amount(model.per_multiplication) || !is_amount(model.per_element) ||
      !is_amount(model.per_step) || model.per_multiplication == 0 ||
      !is_amount(1 / goal.cost_per_second)) {
    fail_value(
        "the search's cost model needs finite costs of at least 0, with a positive rate and cost "
        "of a multiplication.");
  }
  return objective;
}

double default_work(const Expression& expression, const SearchGoal& goal, double cost) {
  const double operands = count_of(expression.inputs);
  const double seconds =
      run_time_share * std::fmin(std::exp2(cost) / goal.cost_per_second, goal.seconds_to_beat);
  return goal.share * std::fmin(seconds * work_per_second,
                                std::min(max_default_work, saturating_work * operands * operands));
}

class Search {
 public:
  Search(const Expression& expression, const SearchGoal& goal)
      : expression_(expression),
        goal_(goal),
        objective_(objective_of(goal)),
        watch_(goal.should_stop, goal.threads),
        random_(goal.seed) {}

  Tree run(Tree quick) {
    Budget hasty(watch_, {0, 0});
    best_ = fit_and_score(expression_, std::move(quick), objective_, hasty);
    if (goal_.seconds || goal_.trials) {
      const double seconds = goal_.seconds.value_or(HUGE_VAL);
      watch_.abandon_tasks_at(tolerated_overrun * seconds);
      const double work = goal_.trials
                              ? static_cast<double>(*goal_.trials) * work_per_trial(expression_)
                              : HUGE_VAL;
      spend_given({work, seconds - watch_.poll()});
    } else {
      spend_by_cost();
    }
    best_.tree.sliced = order_slices(expression_, best_.tree, goal_.model, hasty);
    return std::move(best_.tree);
  }

 private:
  void spend_given(Effort effort) {
    Budget budget(watch_, effort);
    if (solve_exactly(budget.left().expected_work() / 2)) return;
    Budget pilot(budget, pilot_share);
    run_round(pilot);
    run_round(budget);
  }

  // Each better tree lowers the expected run time, and with it the work that is still worth doing.
  void spend_by_cost() {
    const double worthwhile = default_work(expression_, goal_, best_.cost);
    if (worthwhile < min_default_work || solve_exactly(worthwhile)) return;
    double work = std::max(min_default_work, first_round_sweeps * count_of(expression_.inputs));
    for (double spent = 0;; work *= round_growth) {
      const double left = default_work(expression_, goal_, best_.cost) - spent;
      if (left < std::max(spent, min_default_work)) return;
      Budget budget(watch_, {.work = std::min(work, left)});
      run_round(budget);
      spent += std::min(work, left);
    }
  }

  // Returns true if the best tree is now proven optimal. Slicing can only add cost.
  bool solve_exactly(double affordable_work) {
    const int operands = count_of(expression_.inputs);
    if (operands > max_exact_operands || optimal_work(operands) > affordable_work) return false;
    std::optional<Tree> tree = optimal_tree(expression_, {goal_.model});
    if (!tree) return false;
    Budget unlimited(watch_, {});
    Scored optimal = fit_and_score(expression_, std::move(*tree), objective_, unlimited);
    const bool proven = optimal.tree.sliced.empty() || operands <= 2;
    if (proven) best_.cost = HUGE_VAL;
    best_.keep_better(std::move(optimal));
    return proven;
  }

  void run_round(Budget& budget) {
    if (budget.left().expected_work() <= 0) return;
    Budget simplifying(budget, simplifying_share);
    const Simplified simplified =
        simplify_network(expression_, negligible_step_bits(), simplifying);
    const bool is_short = sweeps_left(simplified.core, budget) < short_race_sweeps;
    Budget racing(budget, is_short ? short_racing_share : racing_share);
    const Scored winner = race(simplified.core, objective_, best_.cost, random_, racing);
    if (winner.cost < HUGE_VAL)
      best_.keep_better(simplified.expand(expression_, winner, goal_.model, budget));
    if (budget.left().expected_work() <= 0) return;
    watch_.run(1, [&](int /*task*/) {
      best_.keep_better(
          refine(expression_, best_.tree, objective_, polishing_point, random_, budget));
    });
  }

  // log2 of the multiplications below which a step is negligible, and its result fits the limit.
  double negligible_step_bits() const {
    const double steps = count_of(expression_.inputs);
    return std::min(
        best_.cost - std::log2(goal_.model.per_multiplication * steps) - negligible_bits,
        objective_.max_bits() - 1);
  }

  const Expression& expression_;
  const SearchGoal& goal_;
  Objective objective_;
  Watch watch_;
  Generator random_;
  Scored best_;
};

}  // namespace

Tree quick_tree(const Expression& expression) {
  if (std::optional<Tree> optimal = optimal_tree(expression)) return *optimal;
  return greedy_tree(expression);
}

Tree find_tree(const Expression& expression, const SearchGoal& goal) {
  Search search(expression, goal);  // its clock runs from here
  return search.run(quick_tree(expression));
}

Tree find_tree(const Expression& expression, const SearchGoal& goal, Tree quick) {
  return Search(expression, goal).run(std::move(quick));
}

Labels slice_tree(const Expression& expression, const Tree& tree, const SearchGoal& goal) {
  const Objective objective = objective_of(goal);
  Watch watch(goal.should_stop, 1);
  Budget budget(watch, {.seconds = goal.seconds.value_or(HUGE_VAL)});

  // The labels that are sliced already get the extent 1, so that annealing cannot free them.
  Expression slice = expression;
  for (const Label label : tree.sliced) slice.extents[label] = 1;
  Scored best = fit_and_score(slice, {tree.pairs}, objective, budget);

  const int operands = count_of(expression.inputs);
  const double work = slicing_sweeps * operands;
  const bool wanted = goal.seconds || goal.trials;
  const double attempts = std::min<double>(
      slicing_attempts, wanted ? HUGE_VAL : default_work(expression, goal, best.cost) / work);
  Generator random(goal.seed);
  for (int attempt = 1;
       attempt <= attempts && !best.tree.sliced.empty() && operands <= max_resliced_operands;
       ++attempt) {
    const double seconds = budget.left().seconds;
    if (seconds <= 0) break;
    Budget cooling(watch, {work, seconds});
    const Tree resliced = anneal(slice, best.tree, objective, {.rotates = false}, random, cooling);
    best.keep_better(fit_and_score(slice, resliced, objective, cooling));
  }
  best.tree.sliced.insert(best.tree.sliced.end(), tree.sliced.begin(), tree.sliced.end());
  return order_slices(expression, best.tree, goal.model, budget);
}

}  // namespace einfold
