#include "contract/schedule/contest.h"

#include <algorithm>

#include "base/errors.h"
#include "contract/schedule/compile.h"
#include "contract/schedule/sketch.h"

namespace einfold {
namespace {

// Blocks of a label with a larger extent can be much better than its slices.
constexpr Index max_narrow_extent = 4;

// The most that compiling is taken to gain on a sketch, and on one sketch of stages over another.
constexpr double most_gain = 100;
constexpr double most_relative_gain = 2;

// No scratch folder holds more, although a forecast puts no limit on scratch.
constexpr double most_scratch_bytes = 0x1p50;

// Three centuries.
constexpr double endless_seconds = 1e10;

}  // namespace

void Contest::enter(const Tree& tree) {
  const double devices = machine_.device_count();
  const StagedSketch staged = sketch_stages(job_, tree, machine_, max_elements_);
  const double least = staged.in_core_seconds / devices;
  add({{tree.pairs}, least, least + staged.spill_seconds, staged.largest_bytes});
  if (tree.sliced.empty()) return;
  add({tree, least, score_of(sketch(job_, tree, machine_)) / devices, staged.largest_bytes});
}

void Contest::add(Entry entry) {
  const auto is_same = [&](const Entry& other) {
    return other.tree.pairs == entry.tree.pairs && other.tree.sliced == entry.tree.sliced;
  };
  if (std::ranges::any_of(entries_, is_same)) return;
  double& best = entry.is_sliced() ? sliced_seconds_ : staged_seconds_;
  best = std::min(best, entry.seconds);
  if (has_room(entry)) seconds_to_beat_ = std::min(seconds_to_beat_, entry.seconds);
  entries_.push_back(std::move(entry));
}

bool Contest::has_room(const Entry& entry) const {
  const double room = static_cast<double>(machine_.scratch_budget) +
                      static_cast<double>(Allowance(machine_).of(Tier::host));
  return entry.is_sliced() ||
         tensors_at_once * entry.largest_bytes <= std::min(room, most_scratch_bytes);
}

bool Contest::spills() const {
  return std::ranges::any_of(entries_, [&](const Entry& entry) { return spills(entry); });
}

bool Contest::spills(const Entry& entry) const {
  return !entry.is_sliced() &&
         entry.largest_bytes > max_elements_ * static_cast<double>(size_of(job_.work_type));
}

bool Contest::has_wide_labels() const {
  return std::ranges::any_of(job_.expression.extents,
                             [](Index extent) { return extent > max_narrow_extent; });
}

// Without slices, only blocks of wide labels can keep a huge value from being stored.
bool Contest::may_run(const Entry& entry) const {
  if (entry.is_sliced()) return forecast_ || !has_countless_slices(job_, entry.tree);
  return entry.largest_bytes <= (has_wide_labels() ? size_limit : most_scratch_bytes);
}

Schedule Contest::winner(const Deadline& deadline, const Deadline& last_call,
                         double negligible_seconds) {
  std::ranges::stable_sort(entries_, {}, &Entry::seconds);
  const Tree* best_tree = nullptr;
  Program best;
  double best_score = HUGE_VAL;
  double best_staged = HUGE_VAL;
  std::vector<const Entry*> unfit;
  std::vector<const Tree*> weighed;
  const auto is_beaten = [&](const Entry& entry) {
    // Compiling weighs loops against cuts, so the second way of one tree has little left to find.
    const bool is_second = std::ranges::any_of(
        weighed, [&](const Tree* other) { return other->pairs == entry.tree.pairs; });
    if (entry.seconds > (is_second ? most_relative_gain : most_gain) * best_score) return true;
    if (entry.is_sliced()) return entry.least_seconds + negligible_seconds >= best_score;
    return entry.least_seconds >= best_score || entry.seconds > most_relative_gain * best_staged;
  };
  for (const Entry& entry : entries_) {
    // Endless slices would hide the budget that stages lack.
    const bool hides_shortage = entry.is_sliced() && entry.seconds > endless_seconds &&
                                staged_seconds_ < endless_seconds && !unfit.empty();
    if (!may_run(entry) || hides_shortage) continue;
    const Tree& tree = entry.tree;
    const bool is_skipped = best_tree != nullptr && (is_beaten(entry) || last_call.has_passed());
    weighed.push_back(&tree);
    if (is_skipped) continue;
    std::optional<Program> program = has_countless_slices(job_, tree)
                                         ? sketch(job_, tree, machine_)
                                         : try_compile(job_, tree, machine_, deadline);
    if (!program) {
      weighed.pop_back();
      unfit.push_back(&entry);
      continue;
    }
    double score = score_of(*program);
    if (spills(entry) && score > endless_seconds && !forecast_) continue;
    if (!entry.is_sliced()) best_staged = std::min(best_staged, std::max(entry.seconds, score));
    // Ranks share slices at no cost, but not stages whose labels are all narrow.
    if (spills(entry) && !has_wide_labels()) score *= ranks_;
    if (best_tree != nullptr && score >= best_score) continue;
    best_score = score;
    best_tree = &tree;
    best = std::move(*program);
  }
  if (best_tree == nullptr) refuse(unfit, deadline);
  return {job_, *best_tree, machine_, std::move(best), true};
}

// Names the least budget with which any of the trees fits.
void Contest::refuse(const std::vector<const Entry*>& unfit, const Deadline& deadline) const {
  std::exception_ptr mildest;
  Index least = 0;
  for (const Entry* entry : unfit) {
    // Finding the least host budget that replaces scratch takes many slow trials.
    if (!has_room(*entry) && !machine_.durable) continue;
    try {
      refuse_unfit(job_, entry->tree, machine_, deadline);
    } catch (const BudgetError& error) {
      if (mildest && error.needed() >= least) continue;
      mildest = std::current_exception();
      least = error.needed();
    }
  }
  if (mildest) std::rethrow_exception(mildest);
  const Entry& staged = *std::ranges::find(entries_, false, &Entry::is_sliced);
  const double bytes = tensors_at_once * staged.largest_bytes;
  if (staged.seconds > endless_seconds || bytes > most_scratch_bytes)
    refuse_endless(job_, staged.tree, machine_);
  refuse_for_scratch(machine_, bytes);
}

void refuse_for_scratch(const Machine& machine, double bytes) {
  throw Shortage(Tier::scratch,
                 concat("in slices this job would never finish, and in stages it needs about ",
                        format_bytes(bytes), " for intermediates.\n  Use a larger --host-memory",
                        machine.or_more_scratch(), "."),
                 static_cast<Index>(bytes), machine.scratch_budget);
}

void refuse_endless(const Job& job, const Tree& tree, const Machine& machine,
                    std::string_view reason) {
  const double bytes =
      largest_result(job.expression, {tree.pairs}) * static_cast<double>(size_of(job.work_type));
  throw BudgetError(
      concat("no machine would finish this job: its best tree ", reason,
             ". Unsliced, its largest intermediate takes ", format_bytes(bytes),
             ".\n  Plan it from its shapes, with a larger --search-seconds, to see what it costs."),
      static_cast<Index>(std::min<double>(bytes, size_limit)), Allowance(machine).working);
}

}  // namespace einfold
