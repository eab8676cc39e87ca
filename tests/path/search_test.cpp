#include "path/search.h"

#include <map>
#include <set>
#include <thread>

#include "path/anneal.h"
#include "path/bisection.h"
#include "path/centre.h"
#include "path/elimination.h"
#include "path/greedy.h"
#include "path/optimal.h"
#include "path/partition.h"
#include "path/rotating_tree.h"
#include "path/simplify.h"
#include "path/sweep.h"
#include "path/window.h"
#include "support/testing.h"

namespace einfold {
namespace {

using testing::ElementsAre;

Label add_label(Expression& expression, const std::set<int>& holders, Index extent) {
  const Label label = count_of(expression.extents);
  expression.extents.push_back(extent);
  for (const int holder : holders) expression.inputs[holder].labels.push_back(label);
  return label;
}

Expression lattice(int rows, int columns, Index extent = 2) {
  Expression expression;
  expression.inputs.resize(static_cast<size_t>(rows) * columns);
  for (int site = 0; site < rows * columns; ++site) {
    if ((site + 1) % columns != 0) add_label(expression, {site, site + 1}, extent);
    if (site + columns < rows * columns) add_label(expression, {site, site + columns}, extent);
  }
  return expression;
}

// It has hyper-indices, open and lone labels, and often scalars and separate parts.
Expression random_network(Generator& random, int operands) {
  Expression expression;
  expression.inputs.resize(operands);
  for (int labels = 1 + random.below(2 * operands); labels > 0; --labels) {
    std::set<int> holders;
    for (int pins = 1 + random.below(4); pins > 0; --pins) holders.insert(random.below(operands));
    const Label label = add_label(expression, holders, 2 + random.below(4));
    if (random.below(8) == 0) expression.output.labels.push_back(label);
  }
  return expression;
}

struct Measures {
  double multiplications = 0;  // in all slices
  double elements = 0;         // read and written, in all slices
  double largest = 0;          // result, in one slice
};

// From the definitions, without the library's code. It fails the test for an invalid tree.
Measures measure(const Expression& expression, const Tree& tree) {
  std::map<int, std::set<Label>> live{
      {-1, {expression.output.labels.begin(), expression.output.labels.end()}}};
  int next = 0;
  for (const Term& term : expression.inputs)
    live[next++].insert(term.labels.begin(), term.labels.end());
  const auto holders = [&](Label label) {
    return std::ranges::count_if(live,
                                 [&](const auto& entry) { return entry.second.contains(label); });
  };
  for (int i = 0; i < next; ++i)
    std::erase_if(live[i], [&](Label label) { return holders(label) == 1; });
  const auto volume = [&](const std::set<Label>& labels) {
    double product = 1;
    for (const Label label : labels)
      product *= has(tree.sliced, label) ? 1 : static_cast<double>(expression.extents[label]);
    return product;
  };
  const double slices = expression.volume(tree.sliced);
  Measures measures;
  for (const auto& pair : tree.pairs) {
    std::set<Label> labels;
    for (const int tensor : pair) {
      measures.elements += slices * volume(live.at(tensor));
      labels.merge(live.at(tensor));
      live.erase(tensor);
    }
    measures.multiplications += slices * volume(labels);
    std::erase_if(labels, [&](Label label) { return holders(label) == 0; });
    measures.elements += slices * volume(labels);
    measures.largest = std::max(measures.largest, volume(labels));
    live[next++] = labels;
  }
  EXPECT_EQ(live.size(), 2U);
  EXPECT_EQ(std::set(tree.sliced.begin(), tree.sliced.end()).size(), tree.sliced.size());
  return measures;
}

double cost_of(const Expression& expression, const Tree& tree) {
  return measure(expression, tree).multiplications;
}

// Tries every sequence of steps.
double least_cost(const Expression& expression, Tree& tree, const std::set<int>& live) {
  if (live.size() == 1) return cost_of(expression, tree);
  double least = HUGE_VAL;
  for (const int left : live) {
    for (auto right = live.upper_bound(left); right != live.end(); ++right) {
      std::set<int> rest = live;
      rest.erase(left);
      rest.erase(*right);
      rest.insert(count_of(expression.inputs) + count_of(tree.pairs));
      tree.pairs.push_back({left, *right});
      least = std::min(least, least_cost(expression, tree, rest));
      tree.pairs.pop_back();
    }
  }
  return least;
}

class PathParts : public testing::Test {
 public:
  Generator random{1};
  Watch watch{{}, 1};
  Budget unlimited{watch, {}};
};

TEST_F(PathParts, TheOptimalTreeMatchesExhaustiveSearch) {
  for (int i = 0; i < 20; ++i) {
    const Expression expression = random_network(random, 5);
    Tree tree;
    EXPECT_EQ(cost_of(expression, quick_tree(expression)),
              least_cost(expression, tree, {0, 1, 2, 3, 4}));
  }
}

TEST_F(PathParts, EveryKindOfStartIsACompleteTreeAndIsScoredByTheModel) {
  for (const auto build : {random_greedy_tree, elimination_tree, sweep_tree, bisection_tree}) {
    for (const int operands : {1, 2, 3, 7, 30, 60}) {
      const Expression expression = random_network(random, operands);
      Tree tree = build(expression, random, unlimited).value_or(Tree{});
      tree.sliced = {0};
      const Measures measures = measure(expression, tree);
      const double steps = (operands - 1) * expression.volume(tree.sliced);
      const double expected =
          (2 * measures.multiplications) + (3 * measures.elements) + (5 * steps);
      EXPECT_NEAR(std::exp2(score(expression, tree, {2, 3, 5}, unlimited).cost), expected,
                  1e-6 * expected);
    }
  }
}

TEST_F(PathParts, BipartitionCutsAStripAcross) {
  const Expression strip = lattice(4, 40);
  Hypergraph graph{std::vector<int>(strip.inputs.size(), 1), {}};
  for (const std::vector<int>& holders : holders_of(strip)) graph.nets.push_back({1, holders});
  const Sides sides = bipartition(graph, 60, random, unlimited);
  EXPECT_THAT(std::ranges::count(sides, 1), testing::AllOf(testing::Ge(60), testing::Le(100)));
  const auto is_cut = [&](const Hypergraph::Net& net) {
    return sides[net.pins[0]] != sides[net.pins[1]];
  };
  EXPECT_EQ(std::ranges::count_if(graph.nets, is_cut), 4);
}

TEST_F(PathParts, RotationsAndSlicesKeepTheSizesTrue) {
  for (int i = 0; i < 10; ++i) {
    const Expression expression = random_network(random, 60);
    RotatingTree tree(expression, greedy_tree(expression));
    for (int move = 0; move < 2000; ++move) {
      tree.apply(
          tree.propose(tree.operands() + random.below(tree.operands() - 2), random.below(2)));
      if (move % 100 != 0) continue;
      const Label label = random.below(count_of(expression.extents));
      has(tree.sliced(), label) ? tree.unslice(label) : tree.slice(label);
    }
    double multiplications = 0;
    for (int step = tree.operands(); step <= tree.root(); ++step) {
      multiplications += std::exp2(tree[step].products) * expression.volume(tree.sliced());
    }
    EXPECT_NEAR(multiplications / cost_of(expression, tree.tree()), 1, 1e-6);
  }
}

TEST_F(PathParts, SolvingWindowsNeverRaisesTheCost) {
  const auto solve = [](const Expression& window, const Tree& /*order*/) {
    return quick_tree(window);
  };
  const Expression expression = random_network(random, 50);
  Tree tree = sweep_tree(expression, random, unlimited).value_or(Tree{});
  const double first = cost_of(expression, tree);
  for (int pass = 0; pass < 10; ++pass) {
    const double before = cost_of(expression, tree);
    tree = reorder_windows(expression, tree, 6, random, unlimited, solve);
    EXPECT_LE(cost_of(expression, tree), before * (1 + 1e-5));
  }
  EXPECT_LT(cost_of(expression, tree), first);
}

TEST_F(PathParts, SimplificationAbsorbsVectorsAndCorners) {
  Expression expression = lattice(5, 5);
  for (int site = 0; site < 25; ++site) {
    expression.inputs.emplace_back();
    add_label(expression, {site, 25 + site}, 3);
  }
  EXPECT_EQ(simplify_network(expression, 1, unlimited).core.inputs.size(), 50U);
  const Simplified simplified = simplify_network(expression, 20, unlimited);
  EXPECT_EQ(simplified.core.inputs.size(), 21U);
  const Scored ending =
      score(simplified.core, {greedy_tree(simplified.core).pairs, {3}}, {}, unlimited);
  const Scored whole = simplified.expand(expression, ending, {}, unlimited);
  EXPECT_NEAR(whole.cost, std::log2(cost_of(expression, whole.tree)), 1e-6);
}

TEST_F(PathParts, AnnealingReachesTheOptimumOfASmallNetwork) {
  const Expression expression = lattice(3, 4, 5);
  const double least = cost_of(expression, optimal_tree(expression, {}).value_or(Tree{}));
  Budget budget(watch, {.work = 1e5});
  const Tree tree = anneal(expression, greedy_tree(expression), {}, {}, random, budget);
  EXPECT_LE(cost_of(expression, tree), 1.1 * least);
}

TEST_F(PathParts, AFailedTaskReportsItsOwnError) {
  Watch pair({}, 2);
  const auto body = [&](int task) {
    if (task == 1) throw Error(EINFOLD_ERROR_VALUE, "the reason");
    for (;;) pair.poll();
  };
  EXPECT_EQ(error_of(EINFOLD_ERROR_VALUE, [&] { pair.run(2, body); }), "the reason");
}

TEST(PathSearch, BeatsASweepRowByRowOnALattice) {
  const Expression expression = lattice(12, 12);
  Tree rows;
  for (int site = 1; site < 144; ++site) rows.pairs.push_back({site == 1 ? 0 : 142 + site, site});
  const double found = cost_of(expression, find_tree(expression, {.trials = 2}));
  EXPECT_LT(found, cost_of(expression, rows));
  EXPECT_LT(found, cost_of(expression, quick_tree(expression)));
}

TEST(PathSearch, TheTreeDependsOnTheSeedAndNotOnTheThreads) {
  const Expression expression = lattice(6, 6, 3);
  for (const std::optional<Index> trials : {std::optional<Index>(2), std::optional<Index>()}) {
    SearchGoal goal{.trials = trials, .seed = 5, .max_elements = 300};
    goal.cost_per_second = 4 * multiplications_of(expression, quick_tree(expression));
    const Tree alone = find_tree(expression, goal);
    goal.threads = 3;
    const Tree together = find_tree(expression, goal);
    EXPECT_EQ(alone.pairs, together.pairs);
    EXPECT_EQ(alone.sliced, together.sliced);
    goal.seed = 6;
    EXPECT_NE(alone.pairs, find_tree(expression, goal).pairs);
  }
}

TEST(PathSearch, ByDefaultOnlyACostlyContractionIsSearched) {
  const Expression expression = lattice(10, 10);
  const Tree quick = quick_tree(expression);
  EXPECT_EQ(find_tree(expression, {}).pairs, quick.pairs);
  EXPECT_LT(cost_of(expression, find_tree(expression, {.cost_per_second = 1e6})),
            cost_of(expression, quick));
}

TEST(PathSearch, AProvenOptimumEndsTheSearch) {
  const Expression expression = lattice(3, 4, 7);
  EXPECT_EQ(find_tree(expression, {.seconds = 1e6}).pairs,
            optimal_tree(expression, {}).value_or(Tree{}).pairs);
}

TEST(PathSearch, AnyNetworkGetsAValidTreeWithinTheLimitWithOutputLoopsFirst) {
  Generator random(2);
  for (int i = 0; i < 60; ++i) {
    const Expression expression = random_network(random, 1 + random.below(24));
    const double limit = 1 + random.below(i % 2 == 0 ? 8 : 400);
    const SearchGoal goal{.seconds = i % 4 * 0.003, .threads = 1 + (i % 3), .max_elements = limit};
    const Tree found = find_tree(expression, goal);
    Tree given = quick_tree(expression);
    given.sliced = slice_tree(expression, given, goal);
    for (const Tree& tree : {found, given}) {
      EXPECT_LE(measure(expression, tree).largest, limit);
      EXPECT_TRUE(std::ranges::is_partitioned(
          tree.sliced, [&](Label label) { return has(expression.output.labels, label); }));
    }
  }
}

TEST(PathSearch, SlicingDuringTheSearchBeatsSlicingAfterIt) {
  const Expression expression = lattice(10, 10);
  const SearchGoal goal{.trials = 2, .max_elements = 64};
  Tree after = find_tree(expression, {.trials = 2});
  after.sliced = slice_tree(expression, after, goal);
  EXPECT_LT(cost_of(expression, find_tree(expression, goal)), cost_of(expression, after));
}

TEST(PathSearch, TheLimitIsExact) {
  Expression outer;
  outer.inputs.resize(2);
  outer.output.labels = {add_label(outer, {0}, 1000000), add_label(outer, {1}, 1000000)};
  EXPECT_EQ(find_tree(outer, {.max_elements = 1e12}).sliced.size(), 0U);
  EXPECT_EQ(find_tree(outer, {.max_elements = 1e12 - 1}).sliced.size(), 1U);
}

TEST(PathSearch, GivenSlicesStayAndTheLoopThatCostlyStepsLackIsInnermost) {
  Expression chain = lattice(1, 4, 4);
  chain.extents[0] = 100;
  const Tree tree{{{0, 1}, {4, 2}, {5, 3}}, {2, 1}};
  EXPECT_THAT(slice_tree(chain, tree, {}), ElementsAre(1, 2));
}

TEST(PathSearch, TheModelTradesMultiplicationsForTraffic) {
  const Expression expression = lattice(8, 8);
  const Measures arithmetic = measure(expression, find_tree(expression, {.trials = 2}));
  const Measures traffic =
      measure(expression, find_tree(expression, {.trials = 2, .model = {.per_element = 100}}));
  EXPECT_LT(traffic.elements, arithmetic.elements);
  EXPECT_GT(traffic.multiplications, arithmetic.multiplications);
}

TEST(PathSearch, CopesWithEmptyTensorsAndCostsPastAnyDouble) {
  Expression empty = lattice(5, 5);
  empty.extents[7] = 0;
  const Tree tree = find_tree(empty, {.trials = 1, .max_elements = 8});
  EXPECT_LE(measure(empty, tree).largest, 8);
  EXPECT_FALSE(has(tree.sliced, 7));

  // A sweep row by row has fewer than 2^9 steps, of 21 labels at most.
  const Expression huge = lattice(18, 18, Index{1} << 60);
  Watch watch({}, 1);
  Budget budget(watch, {});
  const double bits = score(huge, find_tree(huge, {.trials = 1}), {}, budget).cost;
  EXPECT_GT(bits, 1024);
  EXPECT_LE(bits, (21 * 60) + 9);
}

TEST(PathSearch, ALargeNetworkIsAnnealedInWindows) {
  const Expression strip = lattice(400, 5);
  const Tree quick = quick_tree(strip);
  const double seconds = 2;  // of running, so a fixed amount of work
  const Tree tree =
      find_tree(strip, {.cost_per_second = multiplications_of(strip, quick) / seconds});
  EXPECT_LT(multiplications_of(strip, tree), multiplications_of(strip, quick));
}

TEST(PathSearch, StopsWhenAskedAndAsksOnlyOnTheCallingThread) {
  const std::thread::id caller = std::this_thread::get_id();
  int questions = 0;
  const auto should_stop = [&] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    return ++questions == 2;
  };
  error_of(EINFOLD_ERROR_INTERRUPTED, [&] {
    find_tree(lattice(10, 10), {.seconds = 1e6, .threads = 2, .should_stop = should_stop});
  });
  EXPECT_EQ(questions, 2);
}

TEST(PathSearch, RefusesAGoalThatMakesNoSense) {
  const auto refusal = [](const SearchGoal& goal) {
    return error_of(EINFOLD_ERROR_VALUE, [&] { find_tree(lattice(2, 2), goal); });
  };
  EXPECT_THAT(refusal({.seconds = -1}), HasSubstr("time"));
  EXPECT_THAT(refusal({.trials = -1}), HasSubstr("trials"));
  EXPECT_THAT(refusal({.max_elements = 0.5}), HasSubstr("at least 1"));
  EXPECT_THAT(refusal({.model = {.per_element = -1}}), HasSubstr("cost model"));
}

int depth_of(const Tree& tree) {
  std::vector<int> depths(tree.pairs.size() + 1);
  for (const auto& [left, right] : tree.pairs)
    depths.push_back(1 + std::max(depths[left], depths[right]));
  return depths.back();
}

Tree one_by_one(int operands) {
  Tree tree{{{0, 1}}};
  for (int next = 2; next < operands; ++next) tree.pairs.push_back({operands + next - 2, next});
  return tree;
}

TEST(Centre, HalvesAChainAndChangesOnlyTheLastStepsCost) {
  Generator random(5);
  for (int trial = 0; trial < 50; ++trial) {
    const int operands = 6 + random.below(20);
    Expression expression = random_network(random, operands);
    expression.output.labels.clear();
    const Tree chain = one_by_one(operands);
    const Tree tree = centred(expression, chain, {.per_multiplication = 0, .per_step = 1});
    EXPECT_EQ(depth_of(tree), 1 + ((operands - 1) / 2));
    const auto before_last = [&](const Tree& whole) {
      LabelTracker tracker(expression);
      for (const auto& [left, right] : whole.pairs) tracker.contract(left, right);
      return cost_of(expression, whole) - expression.volume(tracker.labels(whole.pairs.back()[0]));
    };
    EXPECT_EQ(before_last(tree), before_last(chain));
  }
}

TEST(Centre, LeavesATreeWithAnOpenResultOrWithLongSteps) {
  Expression expression = lattice(2, 10, 50);
  const Tree chain = one_by_one(20);
  EXPECT_EQ(centred(expression, chain, {.per_step = 1}).pairs, chain.pairs);
  expression.output.labels.push_back(add_label(expression, {19}, 2));
  EXPECT_EQ(centred(expression, chain, {.per_multiplication = 0, .per_step = 1}).pairs,
            chain.pairs);
}

}  // namespace
}  // namespace einfold
