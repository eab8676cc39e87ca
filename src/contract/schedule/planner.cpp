#include "contract/schedule/planner.h"

#include <algorithm>

#include "base/errors.h"
#include "contract/schedule/compile.h"
#include "contract/schedule/contest.h"
#include "contract/schedule/sketch.h"
#include "contract/schedule/sparse_job.h"
#include "machine/recent_machine.h"
#include "path/budget.h"
#include "path/centre.h"
#include "path/search.h"
#include "runtime/allowance.h"

namespace einfold {
namespace {

// The share of the search's effort that shows whether stages or slices are the better way.
constexpr double probing_share = 0.1;

// Against a clock, a search with fewer sweeps over the tree than this may find nothing.
constexpr double least_sweeps = 1000;

// Slices that are this many times slower than stages at first sight get only a brief search.
constexpr double decisive_lead = 1e4;

// Stages that are this many times slower than slices at first sight get no search of their own.
constexpr double hopeless_lag = 100;

// A run counts as at least this many times as long as compiling, so that a search for a brief job
// may take about half as long as compiling does.
constexpr double least_run_factor = 5;

// A later tree must be modelled this much faster to replace an earlier one.
constexpr double least_speedup = 1.05;

// A forecast with no budget is only sketched if it has more operands than this.
constexpr int max_compiled_operands = 1000;

// Seconds for each operand, kept back from --search-seconds to finish the plan. Measured on Zen 4.
constexpr double sketch_seconds = 1.5e-5;
constexpr double untiled_seconds = 1e-4;
constexpr double tiled_seconds = 1e-3;

// Compiling may overrun --search-seconds by `grace_seconds`, and always has
// `least_compiling_seconds`, since a hurried plan can be much slower. Once compiling hurries, each
// operand takes `hurried_seconds`.
constexpr double least_compiling_seconds = 0.75;
constexpr double grace_seconds = 0.25;
constexpr double hurried_seconds = 5e-5;

// This many passes over the tree are kept back too, which matters where tensors have many labels.
constexpr double finishing_passes = 3;

// If one trial of the search leaves this many multiplications, more will not make a job feasible.
constexpr double hopeless_multiplications = 1e36;

// Finding the symmetry of one subset of the operands is worth it beside this much work.
constexpr double multiplications_of_a_subset = 5e6;

class Planner {
 public:
  Planner(Job job, PlanRequest request)
      : job_(std::move(job)),
        request_(std::move(request)),
        search_(request_.settings.search),
        first_(request_.tree ? *request_.tree : first_tree(job_)),
        first_found_(elapsed()),
        first_multiplications_(job_.sparse.empty() ? multiplications_of(job_.expression, first_)
                                                   : equivalent_multiplications(job_, first_)),
        pass_seconds_(elapsed() - first_found_),
        machine_(is_negligible() ? *recent_machine(request_.settings, demand())
                                 : discover_machine(request_.settings, demand())),
        budgeted_(!request_.demand.forecast || request_.settings.has_budget()) {}

  Schedule run() {
    refuse_if_hopeless();
    if (request_.settings.strip_exponent && !is_empty()) return step_by_step();
    if (!job_.sparse.empty()) return along_fibres();
    if (budgeted_ && !is_few() && !is_empty() && !job_.keeps_slices) return in_slices_or_stages();
    std::optional<Schedule> best;
    std::exception_ptr refusal;
    std::vector<Tree> trees = plain_trees();
    if (std::optional<Tree> other = tree_by_symmetry()) trees.push_back(std::move(*other));
    for (Tree& tree : trees) {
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
  double elapsed() const { return clock_seconds() - start_; }
  int operands() const { return count_of(job_.operands); }

  bool is_few() const { return operands() <= few_operands; }
  bool is_empty() const { return std::ranges::count(job_.expression.extents, 0) > 0; }

  bool is_small() const { return first_multiplications_ < cpu_multiplications; }
  bool effort_is_given() const { return search_.seconds || search_.trials; }

  // Whether all tensors together, with the intermediates of the first tree, take little memory.
  bool is_negligible() const {
    if (!is_few() || !is_small()) return false;
    const Expression& expression = job_.expression;
    double elements = expression.volume(expression.output.labels) +
                      (operands() * largest_result(expression, first_));
    for (const Term& term : expression.inputs) elements += expression.volume(term.labels);
    return elements * static_cast<double>(size_of(job_.work_type)) <= negligible_bytes;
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
    refuse_endless(
        job_, tree, machine_,
        concat("has over ", format_number(hopeless_multiplications), " multiplications"));
  }

  Program program_for(const Tree& tree) const {
    const Expression& expression = job_.expression;
    const bool countless = has_countless_slices(job_, tree);
    if (countless && !request_.demand.forecast) refuse_endless(job_, tree, machine_);
    const bool large =
        !is_few() && !is_empty() &&
        (operands() > max_compiled_operands || largest_result(expression, tree) > size_limit);
    if (countless || (large && !budgeted_)) return sketch(job_, tree, machine_);
    return budgeted_ ? compile(job_, tree, machine_, deadline())
                     : compile_untiled(job_, tree, machine_);
  }

  // A few operands compile quickly, and would lose most from a hasty tiling.
  Deadline deadline() const {
    const double seconds = is_few() ? HUGE_VAL : search_.seconds.value_or(HUGE_VAL);
    const double left = std::max(seconds + grace_seconds - elapsed(), least_compiling_seconds);
    return Deadline(request_.should_stop, left - (operands() * hurried_seconds));
  }

  // A tree that is better than the first once only distinct elements count.
  std::optional<Tree> tree_by_symmetry() const {
    if (job_.symmetries.empty() || request_.tree || job_.keeps_slices || is_empty() ||
        operands() > most_weighed_operands ||
        first_multiplications_ < std::ldexp(multiplications_of_a_subset, operands())) {
      return std::nullopt;
    }
    const Structure structure = structure_of(job_, machine_.rates);
    Tree tree = structured_tree(structure, first_);
    const double gain = structure.favours_leading_labels ? 1 : least_speedup;
    if (price_of(structure, tree).seconds * gain >= price_of(structure, first_).seconds)
      return std::nullopt;
    return tree;
  }

  // Slices would repeat the walk over the entries, so a tree with chains runs in stages.
  Schedule along_fibres() {
    if (!request_.tree && operands() > most_weighed_operands) {
      const Structure structure = structure_of(job_, machine_.rates);
      Tree other =
          structured_tree(structure, find_tree(shrunk_to_entries(job_), goal(std::nullopt)));
      if (price_of(structure, other).seconds < price_of(structure, first_).seconds)
        first_ = std::move(other);
    }
    request_.tree = first_;
    Tree tree = job_.keeps_slices ? with_kept_slices(goal(search_.max_intermediate)) : first_;
    choose_chains(job_, tree, machine_.rates);
    Program program = program_for(tree);
    return {job_, std::move(tree), machine_, std::move(program), budgeted_};
  }

  double compiling_seconds() const { return operands() * tiled_seconds; }

  Schedule in_steps(Tree tree, bool may_spill) const {
    if (has_countless_slices(job_, tree) && !request_.demand.forecast)
      refuse_endless(job_, tree, machine_);
    auto stepwise = std::make_shared<const Stepwise>(
        compile_stepwise(job_, tree, machine_, may_spill, deadline()));
    return {job_, std::move(tree), machine_, summary_of(*stepwise), budgeted_, stepwise};
  }

  // Values that do not fit host memory are sliced, or rest in scratch if that is faster.
  Schedule step_by_step() {
    if (!budgeted_) machine_.host_budget = machine_.device_budget = size_limit;
    job_.keeps_slices = true;
    const std::optional<double> wanted = search_.max_intermediate;
    const double fitting = elements_in(stepwise_room(machine_));
    const double limit = std::min(wanted.value_or(fitting), fitting);
    std::optional<Schedule> spilled;
    std::exception_ptr refusal;
    if (budgeted_ && wanted != limit && largest_result(job_.expression, first_) > limit) {
      SearchGoal through_scratch = goal(wanted, search_.seconds ? 0.5 : 1);
      through_scratch.model.per_element *=
          machine_.rates.memory_bandwidth / machine_.rates.file_bandwidth;
      try {
        spilled = in_steps(with_kept_slices(through_scratch), true);
      } catch (const BudgetError&) {
        refusal = std::current_exception();
      }
    }
    const double seconds = spilled ? score_of(spilled->program) : HUGE_VAL;
    Tree tree = with_kept_slices(goal(limit, 1, seconds));
    if (refusal && has_countless_slices(job_, tree) && !request_.demand.forecast)
      std::rethrow_exception(refusal);
    if (!spilled) return in_steps(std::move(tree), false);
    if (score_of(sketch(job_, tree, machine_)) > seconds * machine_.device_count())
      return std::move(*spilled);
    try {
      Schedule sliced = in_steps(std::move(tree), false);
      return score_of(sliced.program) < seconds ? std::move(sliced) : std::move(*spilled);
    } catch (const BudgetError&) {
      return std::move(*spilled);
    }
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

  // The goal for a search that may use `share` of the remaining effort. `seconds_to_beat` is the
  // run time of a plan that is known already.
  SearchGoal goal(std::optional<double> max_elements, double share = 1,
                  double seconds_to_beat = HUGE_VAL) const {
    SearchGoal goal{.trials = search_.trials,
                    .seed = search_.seed,
                    .threads = machine_.threads,
                    .max_elements = max_elements,
                    .share = share,
                    .should_stop = request_.should_stop};
    if (search_.trials) goal.trials = std::ceil(share * static_cast<double>(*search_.trials));
    if (search_.seconds) {
      const double in_core = operands() > max_compiled_operands ? sketch_seconds : untiled_seconds;
      const double kept = std::min(
          (operands() * (budgeted_ ? tiled_seconds : in_core)) + (finishing_passes * pass_seconds_),
          *search_.seconds / 2);
      goal.seconds = share * std::max(*search_.seconds - elapsed() - kept, 0.0);
    }
    if (!budgeted_) return goal;
    goal.model = cost_model(machine_.rates, job_.work_type);
    goal.cost_per_second = machine_.device_count() * request_.ranks;
    goal.seconds_to_beat = seconds_to_beat / request_.ranks;
    return goal;
  }

  // The most elements that an intermediate may have if the tree is to run in `bytes`.
  double elements_in(Index bytes) const {
    const auto elements = static_cast<double>(bytes) / static_cast<double>(size_of(job_.work_type));
    return std::max(elements / tensors_at_once, 1.0);
  }

  // The caller's slices stay outermost, so that a range of them means the same on any machine.
  Tree with_kept_slices(const SearchGoal& aim) const {
    const Labels& given = job_.given_slices;
    Tree tree = first_;
    if (request_.tree) {
      if (tree.sliced.empty()) tree.sliced = given;
      if (aim.max_elements && largest_result(job_.expression, tree) > *aim.max_elements) {
        tree.sliced = slice_tree(job_.expression, tree, aim);
      }
    } else {
      Expression slice = job_.expression;
      for (const Label label : given) slice.extents[label] = 1;
      tree = given.empty() ? find_tree(slice, aim, first_) : find_tree(slice, aim);
    }
    std::erase_if(tree.sliced, [&](Label label) { return has(given, label); });
    tree.sliced.insert(tree.sliced.begin(), given.begin(), given.end());
    put_output_first(tree.sliced, job_.expression);
    return tree;
  }

  // For a job whose budgets need no slices, or cannot have others than the caller's.
  std::vector<Tree> plain_trees() const {
    if (is_empty()) return {Tree{first_.pairs}};
    if (job_.keeps_slices) return {with_kept_slices(goal(search_.max_intermediate))};
    if (request_.tree || operands() <= 2 || (is_few() && is_small() && !effort_is_given()))
      return {first_};
    Tree found = find_tree(job_.expression, goal(std::nullopt), first_);
    if (budgeted_ && found.pairs != first_.pairs) return {first_, found};
    return {found};
  }

  double max_elements() const {
    return elements_in(std::max(Allowance(machine_).working, least_tiled_bytes));
  }

  void enter_both_ways(const Tree& tree, Contest& contest, double slicing_share = 1) const {
    contest.enter(tree);
    if (largest_result(job_.expression, tree) <= max_elements()) return;
    const SearchGoal slicing = goal(max_elements(), slicing_share, contest.seconds_to_beat());
    contest.enter({tree.pairs, slice_tree(job_.expression, tree, slicing)});
  }

  // A tree that suits slices suits stages badly, and the reverse, so each way gets a search.
  Schedule in_slices_or_stages() const {
    Contest contest(job_, machine_, max_elements(), request_.ranks, request_.demand.forecast);
    if (request_.tree) {
      enter_both_ways(first_, contest);
    } else if (search_.seconds) {
      search_by_clock(contest);
    } else {
      search_by_work(contest);
    }
    if (const std::optional<Tree> other = tree_by_symmetry()) contest.enter(*other);
    const Deadline last_call(
        {}, search_.seconds.value_or(HUGE_VAL) - elapsed() - (operands() * hurried_seconds));
    return contest.winner(deadline(), last_call, search_.trials ? 0 : compiling_seconds());
  }

  bool is_tight() const { return largest_result(job_.expression, first_) > max_elements(); }

  // The best tree in slices that fit. A GPU runs the branches of one with no slices at once.
  Tree fitting_tree(double share = 1, double seconds_to_beat = HUGE_VAL) const {
    const SearchGoal aim = goal(max_elements(), share, seconds_to_beat);
    Tree tree = find_tree(job_.expression, aim, first_);
    if (machine_.is_cpu() || !tree.sliced.empty()) return tree;
    return centred(job_.expression, std::move(tree), aim.model);
  }

  void search_by_clock(Contest& contest) const {
    const Expression& expression = job_.expression;
    if (!is_tight()) return contest.enter(fitting_tree());
    const double needed = least_sweeps * operands() / work_per_second;
    const double share =
        std::clamp(needed / goal(std::nullopt).seconds.value_or(0), probing_share, 1.0);
    const Tree unsliced = find_tree(expression, goal(std::nullopt, share), first_);
    enter_both_ways(unsliced, contest, 0);
    if (share == 1) return;
    const bool stages_lead =
        contest.spills() && contest.sliced_seconds() > decisive_lead * contest.seconds_to_beat();
    contest.enter(fitting_tree(stages_lead ? probing_share : 1));
    if (stages_lead) contest.enter(find_tree(expression, goal(std::nullopt), unsliced));
  }

  void search_by_work(Contest& contest) const {
    const Expression& expression = job_.expression;
    // A brief search without slices shows whether stages stand a chance, and bounds the run time.
    // A few trials cannot be made briefer.
    const bool probes = is_tight() && (!search_.trials ||
                                       probing_share * static_cast<double>(*search_.trials) >= 1);
    if (probes) contest.enter(find_tree(expression, goal(std::nullopt, probing_share), first_));
    const auto to_beat = [&] {
      return std::max(contest.seconds_to_beat(), least_run_factor * compiling_seconds());
    };
    contest.enter(fitting_tree(1, to_beat()));
    const bool budget_matters =
        contest.spills() || (search_.trials && request_.settings.has_budget());
    const bool stages_lag =
        probes && contest.staged_seconds() >= hopeless_lag * contest.sliced_seconds();
    if (!budget_matters || stages_lag) return;
    // The tree that the job would have with no budget.
    SearchGoal in_flops = goal(std::nullopt, 1, to_beat());
    in_flops.model = {};
    in_flops.cost_per_second = SearchGoal{}.cost_per_second;
    enter_both_ways(find_tree(expression, in_flops, first_), contest);
  }

  double start_ = clock_seconds();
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
