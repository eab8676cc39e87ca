#include "contract/schedule/planner.h"

#include <algorithm>
#include <chrono>

#include "base/errors.h"
#include "contract/schedule/compile.h"
#include "contract/schedule/sketch.h"
#include "path/search.h"
#include "runtime/allowance.h"

namespace einfold {
namespace {

using Clock = std::chrono::steady_clock;

// Two cores do this many multiplications in some 20 ms, a fraction of the time to start a GPU.
constexpr double cpu_multiplications = 1e9;

// Up to this many operands the quick tree is optimal in flops, and blocks serve better than slices.
constexpr int few_operands = 8;

// A step holds two operands and a result at once.
constexpr double tensors_at_once = 3;

// Blocks of a label with a larger extent can be much better than its slices.
constexpr Index max_narrow_extent = 4;

// The share of the search's effort spent on an unsliced tree, where blocks may beat slices.
constexpr double rival_share = 0.2;

// A later tree must be modelled this much faster to replace an earlier one.
constexpr double least_speedup = 1.05;

// A forecast with no budget is only sketched if it has more operands than this.
constexpr int max_compiled_operands = 1000;

// Seconds for each operand, kept back from --search-seconds to finish the plan. Measured on Zen 4.
constexpr double sketch_seconds = 1.5e-5;
constexpr double untiled_seconds = 1e-4;
constexpr double tiled_seconds = 1e-3;

// This many passes over the tree are kept back too, which matters where tensors have many labels.
constexpr double finishing_passes = 3;

// If one trial of the search leaves this many multiplications, more will not make a job feasible.
constexpr double hopeless_multiplications = 1e36;

class Planner {
 public:
  Planner(Job job, PlanRequest request)
      : job_(std::move(job)),
        request_(std::move(request)),
        search_(request_.settings.search),
        first_(request_.tree ? *request_.tree : quick_tree(job_.expression)),
        first_found_(elapsed()),
        first_multiplications_(multiplications_of(job_.expression, first_)),
        pass_seconds_(elapsed() - first_found_),
        machine_(discover_machine(request_.settings, demand())),
        budgeted_(!request_.demand.forecast || request_.settings.has_budget()) {}

  Schedule run() {
    refuse_if_hopeless();
    if (request_.settings.strip_exponent && !is_empty()) return step_by_step();
    std::optional<Schedule> best;
    std::exception_ptr refusal;
    for (Tree& tree : candidates()) {
      try {
        Program program = program_for(tree);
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
  double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  int operands() const { return count_of(job_.operands); }

  bool is_empty() const { return std::ranges::count(job_.expression.extents, 0) > 0; }

  bool is_small() const { return first_multiplications_ < cpu_multiplications; }
  bool effort_is_given() const { return search_.seconds || search_.trials; }

  [[noreturn]] void refuse(const Tree& tree, const std::string& reason) const {
    const double bytes = largest_result(job_.expression, {tree.pairs}) *
                         static_cast<double>(size_of(job_.work_type));
    throw BudgetError(
        concat(
            "no machine would finish this job: its best tree ", reason,
            ". Unsliced, its largest intermediate takes ", format_bytes(bytes),
            ".\n  Plan it from its shapes, with a larger --search-seconds, to see what it costs."),
        static_cast<Index>(std::min<double>(bytes, size_limit)), Allowance(machine_).working);
  }

  // Refuses early: a hopeless job would otherwise get the longest search before its refusal.
  void refuse_if_hopeless() const {
    if (request_.demand.forecast || request_.tree || effort_is_given() ||
        first_multiplications_ < hopeless_multiplications) {
      return;
    }
    const Tree tree = find_tree(
        job_.expression,
        {.trials = 1, .threads = machine_.threads, .should_stop = request_.should_stop}, first_);
    const double multiplications = multiplications_of(job_.expression, tree);
    if (multiplications < hopeless_multiplications) return;
    refuse(tree, concat("has over ", format_number(hopeless_multiplications), " multiplications"));
  }

  Program program_for(const Tree& tree) const {
    const Expression& expression = job_.expression;
    const bool countless = expression.volume(tree.sliced) > size_limit;
    if (countless && !request_.demand.forecast)
      refuse(tree, "has over 2^61 slices within the budgets");
    const bool large =
        operands() > few_operands && !is_empty() &&
        (operands() > max_compiled_operands || largest_result(expression, tree) > size_limit);
    if (countless || (large && !budgeted_)) return sketch(job_, tree, machine_);
    return (budgeted_ ? compile : compile_untiled)(job_, tree, machine_);
  }

  Schedule step_by_step() {
    if (!budgeted_) machine_.host_budget = machine_.device_budget = size_limit;
    const double fitting = elements_in(stepwise_room(machine_));
    Tree tree = with_kept_slices(std::min(search_.max_intermediate.value_or(fitting), fitting));
    job_.keeps_slices = true;
    auto stepwise = std::make_shared<const Stepwise>(compile_stepwise(job_, tree, machine_));
    return {job_, std::move(tree), machine_, summary_of(*stepwise), budgeted_, stepwise};
  }

  Demand demand() const {
    Demand demand = request_.demand;
    demand.small = is_small();

    if (job_.output.where.place >= Place::cuda) demand.operand_gpu = job_.output.where;
    for (const Home& home : job_.operands) {
      if (!demand.operand_gpu && home.where.place >= Place::cuda) demand.operand_gpu = home.where;
    }
    return demand;
  }

  // The goal for a search that may use `share` of the remaining effort.
  SearchGoal goal(std::optional<double> max_elements, double share = 1) const {
    SearchGoal goal{.trials = search_.trials,
                    .seed = search_.seed,
                    .threads = machine_.threads,
                    .max_elements = max_elements,
                    .should_stop = request_.should_stop};
    if (search_.seconds) {
      const double in_core = operands() > max_compiled_operands ? sketch_seconds : untiled_seconds;
      const double kept = std::min(
          (operands() * (budgeted_ ? tiled_seconds : in_core)) + (finishing_passes * pass_seconds_),
          *search_.seconds / 2);
      goal.seconds = share * std::max(*search_.seconds - elapsed() - kept, 0.0);
    }
    if (!budgeted_) return goal;
    const Rates& rates = machine_.rates;
    goal.model = {flops_per_position(EINFOLD_PRODUCT, job_.work_type) / rates.flops(job_.work_type),
                  static_cast<double>(size_of(job_.work_type)) / rates.memory_bandwidth,
                  1 / rates.launches};
    goal.cost_per_second = machine_.device_count() * request_.ranks / share;
    return goal;
  }

  // The most elements that an intermediate may have if the tree is to run in `bytes`.
  double elements_in(Index bytes) const {
    const auto elements = static_cast<double>(bytes) / static_cast<double>(size_of(job_.work_type));
    return std::max(elements / tensors_at_once, 1.0);
  }

  Tree sliced_to(std::optional<double> limit, Tree tree) const {
    if (limit && largest_result(job_.expression, tree) > *limit) {
      tree.sliced = slice_tree(job_.expression, tree, goal(limit));
    }
    return tree;
  }

  // The caller's slices stay outermost, so that a range of them means the same on any machine.
  Tree with_kept_slices(std::optional<double> limit) const {
    const Labels& given = job_.given_slices;
    Tree tree = first_;
    if (request_.tree) {
      if (tree.sliced.empty()) tree.sliced = given;
      tree = sliced_to(limit, std::move(tree));
    } else {
      Expression slice = job_.expression;
      for (const Label label : given) slice.extents[label] = 1;
      tree = given.empty() ? find_tree(slice, goal(limit), first_) : find_tree(slice, goal(limit));
    }
    std::erase_if(tree.sliced, [&](Label label) { return has(given, label); });
    tree.sliced.insert(tree.sliced.begin(), given.begin(), given.end());
    put_output_first(tree.sliced, job_.expression);
    return tree;
  }

  std::vector<Tree> candidates() const {
    const Expression& expression = job_.expression;
    if (is_empty()) return {Tree{first_.pairs}};
    if (job_.keeps_slices) return {with_kept_slices(search_.max_intermediate)};
    const bool few = operands() <= few_operands;
    std::optional<double> limit;
    if (budgeted_ && !few) {
      limit = elements_in(std::max(Allowance(machine_).working, least_tiled_bytes));
    }
    if (request_.tree) return {sliced_to(limit, first_)};
    if (operands() <= 2 || (few && is_small() && !effort_is_given())) return {first_};

    const auto is_wide = [&](Index extent) { return extent > max_narrow_extent; };
    const bool may_block = limit && std::ranges::any_of(expression.extents, is_wide);
    Tree found = find_tree(expression, goal(limit, may_block ? 1 - rival_share : 1), first_);
    if (few && budgeted_ && found.pairs != first_.pairs) return {first_, found};
    const auto wide_label = [&](Label label) { return is_wide(expression.extents[label]); };
    if (std::ranges::none_of(found.sliced, wide_label) ||
        expression.volume(found.sliced) > size_limit)
      return {found};
    return {found,
            find_tree(expression, goal(std::nullopt, search_.seconds ? 0.5 : rival_share), first_)};
  }

  Clock::time_point start_ = Clock::now();
  Job job_;
  PlanRequest request_;
  const SearchSettings& search_;
  Tree first_;
  double first_found_;
  double first_multiplications_;
  double pass_seconds_;
  Machine machine_;
  bool budgeted_;
};

}  // namespace

Schedule plan_job(Job job, PlanRequest request) {
  return Planner(std::move(job), std::move(request)).run();
}

}  // namespace einfold
