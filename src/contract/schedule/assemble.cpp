#include "contract/schedule/assemble.h"

#include <algorithm>
#include <utility>

#include "contract/schedule/in_place.h"
#include "contract/schedule/lower.h"

namespace einfold {
namespace {

constexpr Index chunk_alignment = 256;

// Saving an unfinished sum reads and writes both the data file and the state file.
constexpr double sum_transfers = 4;

StagingShape staging_of(const Program& program, OpKind kind, Index allowance) {
  Index largest = 0;
  for (const Stage& stage : program.stages) {
    for (const Op& op : stage.ops) {
      if (kind == OpKind::load) largest = std::max(largest, op.chain.chunk_bytes);
      if (op.kind != kind) continue;
      const int buffer = kind == OpKind::load ? op.c.buffer : op.a.buffer;
      largest = std::max(largest, stage.buffers[buffer].slot_bytes);
    }
  }
  return staging_for(program.on_cpu() ? 0 : largest, allowance, program.threads,
                     count_of(program.devices));
}

class Assembler {
 public:
  Assembler(const Job& job, const Machine& machine, const std::array<Index, tier_count>& tier_bytes,
            const Deadline& deadline, const StripeLayout& stripes = {})
      : job_(job),
        machine_(machine),
        deadline_(deadline),
        allowance_(machine),
        extents_(job.expression.extents),
        program_{.threads = machine.threads,
                 .allow_tf32 = job.allow_tf32,
                 .tier_bytes = tier_bytes,
                 .stripes = stripes,
                 .scratch = machine.scratch,
                 .slice_range = job.slice_range},
        working_(working_bytes()),
        partials_offset_(round_up(program_.rest(allowance_.partials), chunk_alignment)) {}

  bool add(const Piece& piece, const TilerEffort& effort, const Labels& sliced) {
    if (clobbered_ &&
        std::ranges::any_of(piece, [&](const Value& v) { return overlap_of(v).has_value(); })) {
      return false;
    }
    return add_tiled(piece, effort,
                     std::max<Index>(allowance_.of(allowance_.partials) - partials_offset_, 0),
                     sliced);
  }

  bool add_all_chosen(const ProgramChoices& choices, int threads) {
    const Index room = std::max(working_, choices.working_bytes);
    working_ = choices.working_bytes;
    for (const StageChoices& chosen : choices.stages) {
      const Problem problem{chosen.piece, extents_, machine_, job_.work_type, chosen.limits};
      const Cost cost = TilingModel(problem).evaluate(chosen.tiling);
      if (cost.devices != chosen.devices || cost.parts != chosen.parts) return false;
      if (cost.memory <= static_cast<double>(room)) {
        push(lower_stage(problem, {chosen.tiling, cost}, working_, job_.allow_tf32), problem);
      } else if (&chosen != &choices.stages.back() || !add_tiled(chosen.piece, {}, 0)) {
        return false;  // Only the copy to the output keeps no progress, and may get other loops.
      }
      if (chosen.parts > 1) extents_.push_back(chosen.parts);
    }
    program_.choices = choices;
    program_.threads = std::min(program_.threads, threads);
    return program_.arena_bytes <= room;
  }

  void add_untiled(const Piece& piece, const Labels& sliced, Index max_bytes) {
    const Problem problem{
        piece,
        extents_,
        machine_,
        job_.work_type,
        {.widens_sums = job_.widens_sums, .keeps_operand_types = job_.keeps_operand_types}};
    const Tiling slices = slice_loops(job_.expression, sliced);
    const Tiled tiled{slices, TilingModel(problem).evaluate(slices)};
    // Beyond size_limit / 4, byte offsets would overflow.
    const bool too_large =
        tiled.cost.memory > static_cast<double>(std::min(max_bytes, size_limit / 4));
    push(too_large ? Stage{.tiling = slices, .cost = tiled.cost}
                   : lower_stage(problem, tiled, working_, job_.allow_tf32),
         problem);
  }

  Program finish() {
    int devices = std::max(1, count_of(program_.stripes.device_bytes));
    for (const Stage& stage : program_.stages) devices = std::max(devices, stage.cost.devices);
    program_.devices.assign(machine_.devices.begin(), machine_.devices.begin() + devices);
    program_.staging_in = staging_of(program_, OpKind::load, allowance_.staging);
    program_.staging_out = staging_of(program_, OpKind::store, allowance_.staging);
    program_.choices = {machine_.threads, working_, program_.rest(Tier::scratch),
                        std::move(program_.choices.stages)};
    return std::move(program_);
  }

 private:
  Index working_bytes() const {
    if (program_.stripes.tensors.empty())
      return allowance_.working - program_.rest(allowance_.beside_work);
    Index least = size_limit;
    for (int device = 0; device < machine_.device_count(); ++device)
      least = std::min(least, machine_.usable_device_bytes(device) - program_.rest_on(device));
    return std::max<Index>(least, 0);
  }

  // How an input shares storage with the output, if it does.
  std::optional<Overlap> overlap_of(const Value& value) const {
    if (!value.is_input() || !value.home) return std::nullopt;
    const auto found = std::ranges::find(job_.overlaps, value.home->storage, &Overlap::operand);
    return found == job_.overlaps.end() ? std::nullopt : std::optional(*found);
  }

  bool in_output(const Value& value) const {
    return value.home && value.home->storage == job_.output_storage();
  }

  std::optional<Labels> in_place_labels(const Piece& piece) const {
    if (!in_output(piece.back())) return std::nullopt;
    std::optional<Labels> allowed;
    for (const Value& value : piece) {
      const std::optional<Overlap> overlap = overlap_of(value);
      if (!value.is_input() || (!overlap && !in_output(value))) continue;
      Labels safe;
      if (!overlap || overlap->same_origin) safe = separating_labels(value, piece.back(), extents_);
      if (allowed) std::erase_if(safe, [&](Label label) { return !has(*allowed, label); });
      allowed = safe;
    }
    return allowed;
  }

  bool add_tiled(const Piece& piece, const TilerEffort& effort, Index partial_bytes,
                 const Labels& sliced = {}) {
    Limits limits{tile_memory(piece, job_.work_type, working_, machine_),
                  partial_bytes,
                  in_place_labels(piece),
                  sliced,
                  job_.widens_sums,
                  job_.keeps_operand_types};
    for (;;) {
      const std::optional<Tiled> tiled =
          find_tiling({piece, extents_, machine_, job_.work_type, limits}, effort, deadline_);
      if (!tiled) return false;
      Piece computed = piece;
      if (tiled->cost.parts > 1) computed.back().home = partials_home(piece.back().labels);
      const Problem problem{computed, extents_, machine_, job_.work_type, limits};
      Stage stage = lower_stage(problem, *tiled, working_, job_.allow_tf32);
      if (stage.arena_bytes <= working_) {
        push(std::move(stage), problem);
        return tiled->cost.parts == 1 || add_reduction(piece.back(), tiled->cost.parts);
      }
      const double excess = static_cast<double>(stage.arena_bytes) / static_cast<double>(working_);
      limits.memory = static_cast<Index>(tiled->cost.memory / std::max(excess, 1.05));
    }
  }

  Home partials_home(const Labels& labels) const {
    return {location_of(allowance_.partials, machine_), job_.work_type,
            job_.tier_storage(allowance_.partials), partials_offset_,
            c_order_strides(project(extents_, labels))};
  }

  // Adds a stage that sums the partial results of devices that split a summed loop.
  bool add_reduction(Value result, int parts) {
    Index bytes = parts * size_of(job_.work_type);
    for (const Label label : result.labels) bytes *= extents_[label];
    Index& rest = program_.tier_bytes[static_cast<size_t>(allowance_.partials)];
    rest = std::max(rest, partials_offset_ + bytes);

    Labels labels = result.labels;
    labels.insert(labels.begin(), count_of(extents_));
    extents_.push_back(parts);
    result.operation = EINFOLD_SUM;
    result.left = 0;
    result.right = no_value;
    return add_tiled({Value{.labels = labels, .home = partials_home(labels)}, result}, {}, 0);
  }

  void push(Stage stage, const Problem& problem) {
    const Value& result = problem.piece.back();
    TilingModel model(problem);
    stage.profile = model.profile(stage.tiling);
    stage.paces = model.paces();
    stage.result_home = result.home ? result.home->where : DeviceId{};
    if (result.home && result.home->packing && !in_output(result)) {
      const PackedLayout& layout = *result.home->packing;
      const Tier tier = layout.in_file ? Tier::scratch : Tier::host;
      stage.result_home = location_of(tier, machine_);
      program_.packed.push_back({project(extents_, result.labels),
                                 symmetry_on_axes(result.labels, layout.groups), job_.work_type,
                                 job_.tier_storage(tier), layout.tier_offset});
    }
    stage.result_in_output = in_output(result);
    stage.result_labels = result.labels;
    clobbered_ = clobbered_ || stage.result_in_output;
    program_.arena_bytes = std::max(program_.arena_bytes, stage.arena_bytes);
    if (machine_.durable) record(stage, problem);
    program_.stages.push_back(std::move(stage));
  }

  void record(const Stage& stage, const Problem& problem) {
    const Cost& cost = stage.cost;
    const double saving =
        sum_transfers * stage.profile.back().bytes / machine_.rates.file_bandwidth;
    program_.choices.stages.push_back({problem.piece, stage.tiling, problem.limits, cost.devices,
                                       cost.parts, cost.seconds, cost.hoisted_seconds + saving});
  }

  const Job& job_;
  const Machine& machine_;
  const Deadline& deadline_;
  Allowance allowance_;
  std::vector<Index> extents_;
  Program program_;
  Index working_;
  Index partials_offset_;

  // An earlier stage wrote the output, and so destroyed any operand that overlaps the output.
  bool clobbered_ = false;
};

}  // namespace

std::optional<Program> assemble(const CutRequest& request, const Homes& homes,
                                const std::vector<StepGroup>& groups, const Labels& kept_slices) {
  Assembler assembler(request.job, request.machine, homes.tier_bytes, request.deadline,
                      homes.stripes);
  for (int i = 0; i < count_of(groups); ++i) {
    const TilerEffort effort{.hints = {&groups[i].tiling, 1}, .share = 1.0 / count_of(groups)};
    if (!assembler.add(homes.pieces[i], effort, i == 0 ? kept_slices : Labels{}))
      return std::nullopt;
  }
  return assembler.finish();
}

std::optional<Program> reassemble(const Job& job, Machine machine, const ProgramChoices& choices) {
  const int threads = std::exchange(machine.threads, choices.threads);  // sizes the workspaces
  const Deadline never;
  Assembler assembler(job, machine, {0, 0, choices.data_bytes}, never);
  if (!assembler.add_all_chosen(choices, threads)) return std::nullopt;
  return assembler.finish();
}

Program assemble_untiled(const Job& job, const Machine& machine, const Piece& whole,
                         const Labels& kept_slices, Index max_bytes) {
  const Deadline never;
  Assembler assembler(job, machine, {}, never);
  if (job.expression.volume(job.expression.output.labels) > 0)
    assembler.add_untiled(whole, kept_slices, max_bytes);
  return assembler.finish();
}

}  // namespace einfold
