#include "api/planner.h"

#include <algorithm>
#include <chrono>

#include "base/errors.h"
#include "path/search.h"
#include "schedule/allowance.h"
#include "schedule/compile.h"

namespace einfold {
namespace {

using Clock = std::chrono::steady_clock;

// Two cores do this many multiplications in some 20 ms, a fraction of the time to start a GPU.
constexpr double small_multiplications = 1e9;

// Up to this many operands the quick tree is optimal in flops, and blocks serve better than slices.
constexpr int few_operands = 8;

// A step holds two operands and a result at once.
constexpr double tensors_at_once = 3;

// Blocks of a label with a larger extent can be much better than its slices.
constexpr Index max_narrow_extent = 4;

// Of the search's effort, the share for an unsliced rival where blocks may beat slices.
constexpr double rival_share = 0.2;

// A later tree must be modelled this much faster to replace an earlier one.
constexpr double least_speedup = 1.05;

// What is kept back from --search-seconds to compile, for each operand. Measured on Zen 4.
constexpr double untiled_seconds = 4e-5;
constexpr double tiled_seconds = 1e-3;

double largest_result(const Expression& expression, const Tree& tree) {
  Expression slice{.inputs = {}, .output = {}, .extents = expression.extents, .names = {}};
  for (const Label label : tree.sliced) slice.extents[label] = 1;
  LabelTracker tracker(expression);
  double largest = 0;
  for (const auto& [left, right] : tree.pairs) {
    largest = std::max(largest, slice.volume(tracker.labels(tracker.consume(left, right))));
  }
  return largest;
}

class Planner {
 public:
  Planner(Job job, Brief brief)
      : job_(std::move(job)),
        brief_(std::move(brief)),
        search_(brief_.settings.search),
        first_(brief_.tree ? *brief_.tree : quick_tree(job_.expression)),
        small_(multiplications_of(job_.expression, first_) < small_multiplications),
        machine_(discover_machine(brief_.settings, demand())),
        budgeted_(!brief_.demand.forecast || brief_.settings.has_budget()) {
    job_.keeps_slices = job_.keeps_slices || search_.max_intermediate;
  }

  Report::Outline run() {
    std::optional<Report::Outline> best;
    std::exception_ptr refusal;
    for (Tree& tree : candidates()) {
      try {
        Program program = (budgeted_ ? compile : compile_untiled)(job_, tree, machine_);
        if (best && score_of(program) * least_speedup > score_of(best->program)) continue;
        best = {job_, std::move(tree), machine_, std::move(program), budgeted_};
      } catch (const BudgetError&) {
        if (!refusal) refusal = std::current_exception();
      }
    }
    if (!best) std::rethrow_exception(refusal);
    return std::move(*best);
  }

 private:
  int operands() const { return count_of(job_.operands); }

  Demand demand() const {
    Demand demand = brief_.demand;
    demand.small = small_;
    if (job_.output.where.place >= Place::cuda) demand.operand_gpu = job_.output.where;
    for (const Home& home : job_.operands) {
      if (!demand.operand_gpu && home.where.place >= Place::cuda) demand.operand_gpu = home.where;
    }
    return demand;
  }

  // With `share` of the effort that is left.
  SearchGoal goal(std::optional<double> max_elements, double share = 1) const {
    SearchGoal goal{.trials = search_.trials,
                    .seed = search_.seed,
                    .threads = machine_.threads,
                    .max_elements = max_elements,
                    .should_stop = brief_.should_stop};
    if (search_.seconds) {
      const double spent = std::chrono::duration<double>(Clock::now() - start_).count();
      const double kept = std::min(operands() * (budgeted_ ? tiled_seconds : untiled_seconds),
                                   *search_.seconds / 2);
      goal.seconds = share * std::max(*search_.seconds - spent - kept, 0.0);
    }
    if (!budgeted_) return goal;
    const Rates& rates = machine_.rates;
    goal.model = {flops_per_position(EINFOLD_PRODUCT, job_.work_type) / rates.flops(job_.work_type),
                  static_cast<double>(size_of(job_.work_type)) / rates.memory_bandwidth,
                  1 / rates.launches};
    goal.cost_per_second = machine_.device_count() / share;
    return goal;
  }

  // The elements of the largest result with which a tree runs in the working memory.
  std::optional<double> fitting_elements() const {
    if (!budgeted_) return std::nullopt;
    const Index working = std::max(Allowance(machine_).working, least_tiled_bytes);
    return static_cast<double>(working) / static_cast<double>(size_of(job_.work_type)) /
           tensors_at_once;
  }

  Tree sliced_to(std::optional<double> limit, Tree tree) const {
    if (limit && largest_result(job_.expression, tree) > *limit) {
      tree.sliced = slice_tree(job_.expression, tree, goal(limit));
    }
    return tree;
  }

  std::vector<Tree> candidates() const {
    const Expression& expression = job_.expression;
    if (std::ranges::count(expression.extents, 0) > 0) return {Tree{first_.pairs}};
    const bool few = operands() <= few_operands;
    if (job_.keeps_slices) {
      return {brief_.tree ? sliced_to(search_.max_intermediate, first_)
                          : find_tree(expression, goal(search_.max_intermediate))};
    }
    const std::optional<double> limit = few ? std::nullopt : fitting_elements();
    if (brief_.tree) return {sliced_to(limit, first_)};
    const bool asked = search_.seconds || search_.trials;
    if (operands() <= 2 || (few && small_ && !asked)) return {first_};

    const auto is_wide = [&](Index extent) { return extent > max_narrow_extent; };
    const bool may_block = limit && std::ranges::any_of(expression.extents, is_wide);
    Tree found = find_tree(expression, goal(limit, may_block ? 1 - rival_share : 1));
    if (few && budgeted_ && found.pairs != first_.pairs) return {first_, found};
    const auto wide_label = [&](Label label) { return is_wide(expression.extents[label]); };
    if (std::ranges::none_of(found.sliced, wide_label)) return {found};
    return {found, find_tree(expression, goal(std::nullopt, search_.seconds ? 0.5 : rival_share))};
  }

  Clock::time_point start_ = Clock::now();
  Job job_;
  Brief brief_;
  const SearchSettings& search_;
  Tree first_;
  bool small_;
  Machine machine_;
  bool budgeted_;
};

}  // namespace

Report::Outline plan_job(Job job, Brief brief) {
  return Planner(std::move(job), std::move(brief)).run();
}

}  // namespace einfold
