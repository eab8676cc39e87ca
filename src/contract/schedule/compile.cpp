#include "contract/schedule/compile.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/errors.h"
#include "contract/schedule/assemble.h"
#include "contract/schedule/buffers.h"
#include "contract/schedule/layout.h"

namespace einfold {
namespace {

// Planning a tree with more pairs than this can take a second.
constexpr int many_pairs = 100;

Labels kept_slices(const Job& job, const Tree& tree) {
  return job.keeps_slices ? tree.sliced : Labels{};
}

bool fits(const Program& program, const Machine& machine) {
  const auto counted = [](const Stage& stage) { return !stage.ops.empty(); };
  for (int device = 0; device < count_of(program.devices); ++device) {
    if (program.device_bytes(device) > machine.usable_device_bytes(device)) return false;
  }
  return std::ranges::all_of(program.stages, counted) &&
         program.host_bytes() <= machine.usable_host_bytes();
}

void keep_better(std::optional<Program>& best, std::optional<Program> other) {
  if (other && (!best || score_of(*other) < score_of(*best))) best = std::move(other);
}

std::optional<Program> cut_and_assemble(CutRequest request) {
  const Job& job = request.job;
  std::optional<Program> best;
  for (const bool optimistic : {true, false}) {
    request.optimistic = optimistic;
    const std::optional<std::vector<StepGroup>> groups = choose_cuts(request);
    if (!groups) break;
    for (const OutputReuse reuse :
         {OutputReuse::shared_labels, OutputReuse::looped_labels, OutputReuse::none}) {
      if (request.deadline.has_passed() && best) break;
      const std::optional<Homes> homes = assign_homes(request, *groups, reuse);
      if (!homes) continue;
      std::optional<Program> program =
          assemble(request, *homes, *groups, job.keeps_slices ? request.sliced : Labels{});
      if (program && fits(*program, request.machine)) keep_better(best, std::move(program));
    }
    if (best) break;
  }
  return best;
}

// Packing saves memory and traffic, but takes the host's time. Stripes save traffic over the host
// link, but leave less room for tiles. So each is tried.
std::optional<Program> compile_in_stages(CutRequest request) {
  std::optional<Program> best = cut_and_assemble(request);
  request.packs = std::ranges::any_of(request.whole, [](const Value& value) {
    return !value.home && !packable_groups(value).empty();
  });
  if (request.packs && !(best && request.deadline.has_passed()))
    keep_better(best, cut_and_assemble(request));
  request.packs = false;
  const auto steps = std::ranges::count_if(request.whole, std::not_fn(&Value::is_input));
  request.stripes = request.machine.device_count() > 1 && !request.machine.durable && steps > 1;
  if (request.stripes && !(best && request.deadline.has_passed()))
    keep_better(best, cut_and_assemble(request));
  return best;
}

// Tiles of whole chunks are cut along every axis, so no order of a scratch file gives long runs to
// all stages by itself. Here intermediates keep the stores' order, and a last stage may rechunk.
void try_in_order_of_stores(const Job& job, const Tree& tree, const Machine& machine,
                            const Deadline& deadline, std::optional<Program>& best) {
  for (const bool final_copy : {false, true}) {
    Piece whole = whole_piece_unarranged(job, tree, final_copy);
    inherit_layouts(whole, job);
    keep_better(best, compile_in_stages(
                          {job, whole, machine, tree.sliced, final_copy, true, deadline, true}));
  }
}

std::optional<Program> compile_afresh(const Job& job, const Tree& tree, const Machine& machine,
                                      const Deadline& deadline) {
  const auto in_stages = [&](const Piece& whole, bool final_copy) {
    return compile_in_stages({job, whole, machine, tree.sliced, final_copy, true, deadline});
  };
  const auto with_final_copy = [&] {
    return in_stages(whole_piece(job, tree, true, deadline), true);
  };
  const bool reads_nothing = std::ranges::count(job.expression.extents, 0) > 0;
  const bool may_tile = Allowance(machine).working >= least_tiled_bytes;
  // A range of slices zeroes the tiles outside the range, so adding to the output needs a copy.
  const bool adds_range = job.slice_range && job.output.update == Update::added;
  if ((machine.durable || adds_range) && !reads_nothing) {
    return may_tile ? with_final_copy() : std::nullopt;
  }
  const Piece whole = whole_piece(job, tree, false, deadline);
  if (job.overlaps.empty() || reads_nothing) {
    std::optional<Program> untiled =
        assemble_untiled(job, machine, whole, kept_slices(job, tree), Allowance(machine).working);
    if (!fits(*untiled, machine)) untiled.reset();
    const bool is_enough =
        untiled && (untiled->stages.empty() ||
                    (machine.device_count() == 1 &&
                     (score_of(*untiled) < least_tiled_seconds || deadline.has_passed())));
    if (is_enough || !may_tile) return untiled;
    std::optional<Program> tiled = in_stages(whole, false);
    if (tiled && tiled->rest(Tier::scratch) > 0 && machine.store_chunk_bytes.value_or(0) > 0)
      try_in_order_of_stores(job, tree, machine, deadline, tiled);
    return tiled ? std::move(tiled) : std::move(untiled);
  }
  if (!may_tile) return std::nullopt;
  std::optional<Program> best = job.may_overwrite ? in_stages(whole, false) : std::nullopt;
  if (!best || best->stages.size() == 1) {
    // The result is finished in other storage before the copy to the output overwrites an operand.
    keep_better(best, with_final_copy());
  }
  return best;
}

struct Need {
  Index bytes;
  std::string buffers;  // a list of the largest buffers, for the error message
};

// The least value of one budget with which the job fits, or nothing if none will do.
std::optional<Need> least_budget(const Job& job, const Tree& tree, Machine machine, Tier memory,
                                 const Deadline& deadline) {
  constexpr std::array budgets{&Machine::device_budget, &Machine::host_budget,
                               &Machine::scratch_budget};
  const auto budget = budgets.at(static_cast<size_t>(memory));
  Program tightest;
  const auto suffices = [&](Index bytes) {
    machine.*budget = bytes;
    std::optional<Program> program = compile_afresh(job, tree, machine, deadline);
    if (program) tightest = std::move(*program);
    return program.has_value();
  };
  Index low = machine.*budget;
  if (!suffices(size_limit)) return std::nullopt;
  Index high = std::max(2 * low, least_tiled_bytes);
  for (; !suffices(high); high = std::min(high, size_limit / 4) * 4) low = high;
  // Bisects. Exact for small budgets only, since trials are slow for large budgets and trees.
  const Index precision = count_of(tree.pairs) > many_pairs ? 2 : 100;
  while (high - low > (high <= least_tiled_bytes ? 1 : high / precision)) {
    const bool at_floor = high == least_tiled_bytes;
    const Index middle = at_floor ? high - 1 : low + ((high - low) / 2);
    (suffices(middle) ? high : low) = middle;
  }
  return Need{high, list_largest(buffers_in(memory, job, tightest))};
}

}  // namespace

void refuse_unfit(const Job& job, const Tree& tree, const Machine& machine,
                  const Deadline& deadline) {
  const auto refuse_for = [&](const Machine& assumed, Tier memory, std::string_view other_remedy) {
    const std::optional<Need> need = least_budget(job, tree, assumed, memory, deadline);
    if (!need) return;
    const auto& [least, buffers] = *need;
    const Index given = memory == Tier::host ? machine.host_budget : machine.device_budget;
    refuse_budget("the job", memory, given, least, concat(other_remedy, ".", buffers));
  };
  const bool tiles_fit = Allowance(machine).working >= least_tiled_bytes;
  if (const auto need = machine.durable ? least_budget(job, tree, machine, Tier::scratch, deadline)
                                        : std::nullopt) {
    throw BudgetError(
        concat("--checkpoint ", machine.scratch, " has ", format_bytes(machine.scratch_budget),
               " free, but the job needs ", format_bytes(need->bytes),
               " there.\n  Name a folder on a larger disk.", need->buffers),
        need->bytes, machine.scratch_budget);
  }
  Machine ample = machine;
  ample.host_budget = size_limit;
  if (machine.is_cpu() || tiles_fit || compile_afresh(job, tree, ample, deadline)) {
    const bool could_spill = tiles_fit && machine.host_budget >= least_tiled_bytes;
    refuse_for(machine, Tier::host, could_spill ? machine.or_more_scratch() : "");
  }
  refuse_for(machine, Tier::device, "");
  refuse_for(ample, Tier::device, ", and a larger --host-memory");
  throw BudgetError("the job fits no budget: its intermediates are larger than 2^61 bytes.",
                    size_limit, machine.host_budget);
}

double score_of(const Program& program) {
  double score = static_cast<double>(program.rest(Tier::host)) / fresh_host_memory;
  for (const Stage& stage : program.stages) score += stage.cost.score;
  return score;
}

std::optional<Program> try_compile(const Job& job, const Tree& tree, const Machine& machine,
                                   const Deadline& deadline) {
  std::optional<Program> program;
  if (job.choices) program = reassemble(job, machine, *job.choices);
  if (program && fits(*program, machine)) return program;
  return compile_afresh(job, tree, machine, deadline);
}

Program compile(const Job& job, const Tree& tree, const Machine& machine,
                const Deadline& deadline) {
  std::optional<Program> program = try_compile(job, tree, machine, deadline);
  if (!program) refuse_unfit(job, tree, machine, deadline);
  return std::move(*program);
}

Program compile_untiled(const Job& job, const Tree& tree, const Machine& machine) {
  return assemble_untiled(job, machine, whole_piece(job, tree, false), kept_slices(job, tree),
                          size_limit);
}

}  // namespace einfold
