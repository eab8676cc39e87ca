#include "contract/schedule/stepwise.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.h"
#include "contract/schedule/arena.h"
#include "contract/schedule/compile.h"
#include "contract/schedule/contest.h"
#include "runtime/allowance.h"

namespace einfold {
namespace {

constexpr double countable_bytes = static_cast<double>(size_limit) / 4;

// A value in scratch is read for its exponent, and then read and written to be scaled.
constexpr double rescaling_passes = 3;

Labels unsliced(Labels labels, const Labels& sliced) {
  std::erase_if(labels, [&](Label label) { return has(sliced, label); });
  return labels;
}

// Returns the bytes that must be in host memory. `ratings[label]` gets the total elements of the
// values with that label that must be there.
double place_values(const Job& job, const Piece& whole, const Labels& sliced, bool may_spill,
                    Stepwise& stepwise, std::vector<double>& ratings) {
  const int count = count_of(whole);
  const auto element = static_cast<double>(size_of(job.work_type));
  const auto stays = [&](int i) { return !may_spill || whole[i].is_input() || i + 1 == count; };
  std::vector<int> last_use(count, count);
  double total = 0;
  ratings.assign(job.expression.extents.size(), 0);
  for (const Value& value : whole) {
    for (const int child : {value.left, value.right}) {
      if (child != no_value) last_use[child] = value.number;
    }
    Stepwise::Entry& entry = stepwise.entries.emplace_back(Stepwise::Entry{value});
    entry.value.labels = unsliced(value.labels, sliced);
    const double elements = job.expression.volume(entry.value.labels);
    for (const Label label : entry.value.labels)
      ratings[label] += stays(value.number) ? elements : 0;
    total += elements * element;
    if (total < countable_bytes) entry.elements = static_cast<Index>(elements);
  }
  if (total >= countable_bytes) return total;

  ArenaLayout arena(count + 1);
  ArenaLayout scratch(count + 1);
  const auto place = [&](ArenaLayout& layout, Index bytes, int first, int last, Index capacity) {
    return layout.place(bytes, buffer_alignment(static_cast<double>(bytes)), first, last, capacity);
  };
  const double terms = job.expression.volume(unsliced(sliced, job.expression.output.labels));
  stepwise.sum_type = sum_type(job.work_type, terms);
  const Index sum_bytes = stepwise.entries.back().elements * size_of(stepwise.sum_type);
  stepwise.sum_offset = place(arena, sum_bytes, 0, count, size_limit).value_or(0);
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int i) {
    return std::pair(stays(i), stepwise.entries[i].elements);
  });
  const Index room = stepwise_room(stepwise.machine);
  for (const int i : order) {
    Stepwise::Entry& entry = stepwise.entries[i];
    const Index bytes = entry.elements * size_of(job.work_type);
    std::optional<Index> offset = place(arena, bytes, i, last_use[i], stays(i) ? size_limit : room);
    entry.in_scratch = !offset;
    if (entry.in_scratch) offset = place(scratch, bytes, i, last_use[i], size_limit);
    entry.offset = offset.value_or(0);
  }
  stepwise.arena_bytes = arena.size();
  stepwise.scratch_bytes = scratch.size();
  return static_cast<double>(arena.size());
}

// The label with the highest rating. A tie goes to the smaller extent, which makes fewer slices.
Label best_to_slice(const std::vector<double>& ratings, const std::vector<Index>& extents) {
  Label best = no_label;
  const auto merit = [&](Label label) { return std::pair(ratings[label], -extents[label]); };
  for (Label label = 0; label < count_of(ratings); ++label) {
    if (ratings[label] > 0 && (best == no_label || merit(label) > merit(best))) best = label;
  }
  return best;
}

Program compile_step(const Job& job, const Stepwise& stepwise, const Stepwise::Entry& entry,
                     const Deadline& deadline) {
  const Value& step = entry.value;
  Job small{.expression = {{}, {}, job.expression.extents, {}},
            .work_type = job.work_type,
            .allow_tf32 = job.allow_tf32};
  const auto home_of = [&](const Stepwise::Entry& held) {
    return Home{{held.in_scratch ? Place::file : Place::host},
                job.work_type,
                count_of(small.operands),
                0,
                c_order_strides(project(job.expression.extents, held.value.labels))};
  };
  for (const int child : {step.left, step.right}) {
    if (child == no_value) continue;
    const Labels& labels = stepwise.entries[child].value.labels;
    small.expression.inputs.push_back({labels, labels});
    small.operands.push_back(home_of(stepwise.entries[child]));
  }
  small.expression.output = {step.labels, step.labels};
  small.output = home_of(entry);
  return compile(small, step.right == no_value ? Tree{} : Tree{{{0, 1}}}, stepwise.machine,
                 deadline);
}

void compile_steps(const Job& job, Stepwise& stepwise, const Deadline& deadline) {
  Machine& machine = stepwise.machine;
  machine.host_budget = machine.usable_host_bytes() - stepwise.arena_bytes;
  machine.store_chunk_bytes.reset();
  machine.sparse_bytes = 0;
  for (Stepwise::Entry& entry : stepwise.entries) {
    deadline.poll();
    if (!entry.value.is_input()) entry.program = compile_step(job, stepwise, entry, deadline);
  }
}

void check_scratch(const Job& job, const Tree& tree, const Stepwise& stepwise, double host_bytes) {
  const Machine& machine = stepwise.machine;
  if (host_bytes >= countable_bytes) refuse_endless(job, tree, machine);
  if (stepwise.scratch_bytes <= machine.scratch_budget) return;
  refuse_for_scratch(machine, static_cast<double>(stepwise.scratch_bytes));
}

// Names a budget that will do for every step, and not only for the one that needed `bytes`.
[[noreturn]] void refuse_stepwise(const Machine& machine, Tier tier, Index bytes) {
  const bool on_host = tier != Tier::device;
  const Index given = on_host ? machine.host_budget : machine.device_budget;
  const Index usable = on_host ? machine.usable_host_bytes() : machine.usable_device_bytes();
  // The values and the steps get half of the host's budget each.
  const Index needed = ((on_host ? 2 : 1) * std::max(bytes, least_tiled_bytes)) + (given - usable);
  throw Shortage(tier,
                 concat("--strip-exponent does not fit ", option_of(tier), " ", format_bytes(given),
                        ".\n  Use ", option_of(tier), " ", needed, " or more."),
                 needed, given);
}

}  // namespace

Index stepwise_room(const Machine& machine) {
  const Index for_steps = std::max(least_tiled_bytes, std::min(machine.host_budget / 4, GiB));
  return std::max(machine.usable_host_bytes() - for_steps, machine.usable_host_bytes() / 2);
}

Stepwise compile_stepwise(const Job& job, Tree& tree, const Machine& machine, bool may_spill,
                          const Deadline& deadline) {
  const Expression& expression = job.expression;
  const Piece whole = whole_piece(job, tree, false, deadline);
  for (std::vector<double> ratings;;) {
    deadline.poll();
    Stepwise stepwise{.entries = {}, .slices = {}, .machine = machine};
    const double bytes = place_values(job, whole, tree.sliced, may_spill, stepwise, ratings);
    if (may_spill) check_scratch(job, tree, stepwise, bytes);
    Index needed = stepwise.arena_bytes;
    try {
      if (bytes <= static_cast<double>(stepwise_room(machine))) {
        put_output_first(tree.sliced, expression);
        stepwise.slices = slice_loops(expression, tree.sliced);
        compile_steps(job, stepwise, deadline);
        return stepwise;
      }
    } catch (const Shortage& shortage) {
      needed = shortage.needed();
      if (shortage.tier == Tier::device || may_spill)
        refuse_stepwise(machine, shortage.tier, needed);
    }
    const Label label = best_to_slice(ratings, expression.extents);
    if (label == no_label) refuse_stepwise(machine, Tier::host, needed);
    tree.sliced.push_back(label);
  }
}

Program summary_of(const Stepwise& stepwise) {
  const Machine& machine = stepwise.machine;
  const double slices = stepwise.slices.iterations();
  Program summary{.devices = {machine.devices.front()}, .scratch = machine.scratch};
  Index host_bytes = 0;
  for (const Stepwise::Entry& entry : stepwise.entries) {
    const Program& program = entry.program;
    if (program.stages.empty()) continue;
    if (program.devices.size() > summary.devices.size()) summary.devices = program.devices;
    summary.arena_bytes =
        std::max(summary.arena_bytes, program.arena_bytes + program.rest(Tier::device));
    host_bytes =
        std::max(host_bytes, program.host_bytes() - (program.on_cpu() ? program.arena_bytes : 0));
    for (Stage stage : program.stages) {
      Cost& cost = stage.cost;
      if (entry.in_scratch) {
        cost.seconds += rescaling_passes * cost.bytes_out / machine.rates.file_bandwidth;
        cost.score = std::max(cost.score, cost.seconds);
      }
      for (double* figure : {&cost.seconds, &cost.score, &cost.flops, &cost.bytes_in,
                             &cost.bytes_out, &cost.bytes_between}) {
        *figure *= slices;
      }
      const double bytes = stage.profile.back().bytes;
      stage.profile = {{entry.value.number, cost.flops, cost.seconds, bytes, cost.memory}};
      stage.result_in_output = &entry == &stepwise.entries.back();
      summary.stages.push_back(std::move(stage));
    }
  }
  summary.tier_bytes[static_cast<size_t>(Tier::host)] = stepwise.arena_bytes + host_bytes;
  summary.tier_bytes[static_cast<size_t>(Tier::scratch)] = stepwise.scratch_bytes;
  return summary;
}

}  // namespace einfold
