#include "contract/checkpoint/checkpoint.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/errors.h"
#include "contract/checkpoint/digest.h"
#include "contract/run/executor.h"
#include "contract/schedule/assemble.h"
#include "contract/schedule/compile.h"
#include "runtime/queues.h"

namespace einfold {
namespace {

// A portion takes this share of the modelled time that its stage has run so far, within bounds.
constexpr double portion_share = 1.0 / 8;
constexpr double least_portion_seconds = 0.02;
constexpr double most_portion_seconds = 60;

// A portion also takes at least this many times the modelled cost of a save.
constexpr double pause_factor = 10;

std::string devices_text(const Machine& machine) {
  if (machine.is_cpu()) return "the CPU";
  const std::string name = machine.devices.front().name();
  return counted(machine.device_count(), name.substr(0, name.find(':')) + " device");
}

void check_budget(Index needed, Index budget, std::string_view option, const std::string& folder) {
  if (needed <= budget) return;
  throw BudgetError(concat("the checkpoint in ", folder, " needs ", format_bytes(needed), " of ",
                           option, ", but this run has ", format_bytes(budget),
                           ".\n  Resume it with the budget that it had."),
                    needed, budget);
}

// Whether the stage that reads the result of `producer` comes before stage `end`.
bool is_read_before(std::span<const StageChoices> stages, int producer, int end) {
  const Home result = stages[producer].piece.back().home.value_or(Home{});
  const auto reads_it = [&](const Value& value) {
    return value.is_input() && value.home && value.home->storage == result.storage &&
           value.home->offset == result.offset;
  };
  for (int stage = producer + 1; stage < end; ++stage) {
    if (std::ranges::any_of(stages[stage].piece, reads_it)) return true;
  }
  return false;
}

}  // namespace

Checkpoint::Checkpoint(std::shared_ptr<const Schedule> planned, std::span<const Storage> storages,
                       const RunControl& control)
    : schedule_(std::move(planned)),
      file_{schedule_->machine.scratch},
      data_(file_.take_data_file()),
      storages_(schedule_->job.tier_storage(Tier::scratch) + 1, {.file = &data_}) {
  await_stream(storages, control.stream);
  const std::string data_digest =
      digest_of_data(schedule_->job, storages, schedule_->machine.threads, control.should_stop);
  if (std::optional<CheckpointFile> found = find_checkpoint(file_.folder, schedule_->job)) {
    saved_ = std::make_unique<CheckpointFile>(std::move(*found));
    if (resume(data_digest, control.should_stop)) return;
  } else if (file_.exists()) {
    file_.warn_of_redo("is damaged");
  }
  const Program& program = schedule_->program;
  for (const Stage& stage : program.stages) check_iterations(stage.tiling);
  data_.reserve(program.rest(Tier::scratch));
  commit({{digest_of_job(schedule_->job), data_digest, schedule_->tree, schedule_->job.keeps_slices,
           std::vector<std::uint64_t>(program.stages.size())},
          std::make_shared<const ProgramChoices>(program.choices),
          schedule_->machine},
         {});
}

std::optional<Program> Checkpoint::saved_program(const Job& job) const {
  const CheckpointState& state = saved_->state;
  const Machine& now = schedule_->machine;
  if (state.choices) return reassemble(job, now, *state.choices);
  Machine machine = state.machine;
  machine.devices = now.devices;
  machine.durable = true;
  try {
    Job as_released = job;
    as_released.widens_sums = as_released.keeps_operand_types = false;
    const Program program = compile(as_released, state.tree, machine);
    if (digest_of_program(program) != state.program_digest) return std::nullopt;
    return reassemble(job, now, program.choices);
  } catch (const BudgetError&) {
    return std::nullopt;
  }
}

bool Checkpoint::resume(const std::string& data_digest, const std::function<bool()>& should_stop) {
  CheckpointState& state = saved_->state;
  const Machine& now = schedule_->machine;
  if (state.data_digest != data_digest) {
    file_.refuse("is of other inputs: the operands' values or layouts differ");
  }
  if (devices_text(state.machine) != devices_text(now)) {
    file_.refuse(
        concat("is for ", devices_text(state.machine), ", but this run has ", devices_text(now)));
  }
  Job job = schedule_->job;
  job.keeps_slices = state.keeps_slices;
  job.choices = nullptr;
  std::optional<Program> program = saved_program(job);
  if (!program || state.stage >= count_of(program->stages)) {
    file_.warn_of_redo("was planned for operands in other places, or by another release");
    return false;
  }
  check_budget(program->device_bytes(), now.usable_device_bytes(), "--device-memory", file_.folder);
  check_budget(program->host_bytes(), now.host_budget, "--host-memory", file_.folder);
  if (data_.size() < program->rest(Tier::scratch)) {
    if (!state.choices) {  // Version 1 has no checksums to tell what the file has kept.
      file_.warn_of_redo("is damaged");
      return false;
    }
    data_.reserve(program->rest(Tier::scratch));
  }
  schedule_ = std::make_shared<const Schedule>(
      Schedule{std::move(job), state.tree, now, std::move(*program)});
  drop_damaged(should_stop);
  state.choices = std::make_shared<const ProgramChoices>(schedule_->program.choices);
  return true;
}

// Rewinds to the latest stage whose inputs, and all later stages' inputs, are intact. A version 1
// checkpoint has no checksums, so its data is trusted and the checksums are computed here.
void Checkpoint::drop_damaged(const std::function<bool()>& should_stop) {
  CheckpointState& state = saved_->state;
  const Program& program = schedule_->program;
  const std::vector<StageChoices>& stages = program.choices.stages;
  state.checksums.resize(stages.size());
  for (auto* list : {&state.done, &state.sum_bytes}) list->resize(program.devices.size());
  state.sum_checksums.resize(program.devices.size());
  bool lost_tiles = false;
  bool lost_sum = false;
  for (int index = std::min(state.stage, count_of(stages) - 2); index >= 0; --index) {
    if (is_read_before(stages, index, state.stage)) continue;
    const Shares all(program.stages[index], index == 0 ? program.slice_range : std::nullopt);
    const bool is_complete = index < state.stage;
    const Index length = stages[index].tiling.unit_length();
    std::uint64_t found = is_complete ? idle_checksum(index, all) : 0;
    for (int device = 0; device < stages[index].devices; ++device) {
      Shares shares = all;
      for (Index left = is_complete ? size_limit : state.done[device]; left > 0;) {
        if (should_stop && should_stop()) throw Error(EINFOLD_ERROR_INTERRUPTED, "interrupted.");
        const Portion portion = shares.take(std::min(left, length))[device];
        if (portion.span.empty()) break;
        left -= portion.span.size();
        if (!portion.unfinished) {
          found += checksum(index, device, portion.span);
        } else if (!is_sum_intact(device, portion.span.begin)) {
          state.done[device] -= portion.span.size();
          lost_sum = true;
        }
      }
    }
    if (!state.choices) state.checksums[index] = found;
    if (found == state.checksums[index]) continue;
    lost_tiles = true;
    state.stage = index;
    state.done.clear();
    std::fill(state.checksums.begin() + index, state.checksums.end(), 0);
  }
  if (lost_tiles) {
    file_.warn_of_redo("has damaged data", concat("the work from stage ", state.stage + 1, " on"));
  } else if (lost_sum) {
    file_.warn_of_redo("has a damaged sum", "that sum");
  }
}

bool Checkpoint::is_sum_intact(int device, Index iteration) const {
  const CheckpointState& state = saved_->state;
  const Job& job = schedule_->job;
  const ResultTile tile(schedule_->program.stages[stage()], device, iteration, storages_);
  const Index offset =
      std::reduce(state.sum_bytes.begin(), state.sum_bytes.begin() + device, saved_->sums_offset);
  if (state.sum_bytes[device] != tile.bytes() || offset + tile.bytes() > saved_->file.size())
    return false;
  const StoredTile sum({.file = &saved_->file}, offset, job.work_type, job.work_type,
                       simplify(Axes{{tile.stored().elements(), 1, 0, 0}}));
  return !state.choices || digest(sum) == state.sum_checksums[device];
}

std::uint64_t Checkpoint::digest(const StoredTile& tile) const {
  return digest_of_tile(tile, size_of(schedule_->job.work_type), schedule_->program.threads, {});
}

// A sum over the tiles, so that the checksum does not depend on the division into portions.
std::uint64_t Checkpoint::checksum(int stage, int device, Span iterations) const {
  const Stage& planned = schedule_->program.stages[stage];
  const Index length = planned.tiling.unit_length();
  std::uint64_t sum = 0;
  for (Index at = iterations.begin; at < iterations.end; at = round_up(at + 1, length)) {
    const std::uint64_t odd_weight = (2 * (at / length)) + 1;
    sum += odd_weight * digest(ResultTile(planned, device, at, storages_).stored());
  }
  return sum;
}

std::uint64_t Checkpoint::idle_checksum(int stage, const Shares& shares) const {
  std::uint64_t sum = 0;
  shares.for_each_idle_tile(
      [&](int device, Index at) { sum += checksum(stage, device, {at, at + 1}); });
  return sum;
}

Index Checkpoint::portion_limit(const Shares& shares) const {
  const StageChoices& chosen = schedule_->program.choices.stages[stage()];
  const double each = chosen.seconds / (chosen.tiling.iterations() / chosen.devices);
  const double so_far = each * static_cast<double>(std::ranges::max(shares.done()));
  const double seconds =
      std::max(std::clamp(portion_share * so_far, least_portion_seconds, most_portion_seconds),
               pause_factor * chosen.pause_seconds);
  return static_cast<Index>(std::clamp<double>(seconds / each, 1, size_limit));
}

void Checkpoint::save(const Shares& shares, std::span<const Portion> portions,
                      std::span<const Storage> storages) {
  const Stage& current = schedule_->program.stages[stage()];
  CheckpointState state = saved_->state;
  state.sum_bytes.resize(portions.size());
  state.sum_checksums.assign(portions.size(), 0);
  std::vector<ResultTile> unfinished;
  Index offset = saved_->sums_offset;
  for (int device = 0; device < count_of(portions); ++device) {
    const Portion& portion = portions[device];
    const Index carried = std::exchange(state.sum_bytes[device], 0);
    offset += carried;
    if (portion.span.empty()) continue;
    const ResultTile tile(current, device, portion.span.end - 1, storages);
    if (portion.continues) tile.add_from(saved_->file, offset - carried);
    if (!portion.unfinished) {
      state.checksums[stage()] += checksum(stage(), device, portion.span);
      continue;
    }
    state.sum_bytes[device] = tile.bytes();
    state.sum_checksums[device] = digest(tile.stored());
    unfinished.push_back(tile);
  }
  state.done = shares.finished() ? std::vector<Index>{} : shares.done();
  if (shares.finished()) state.checksums[state.stage++] += idle_checksum(stage(), shares);
  commit(std::move(state), unfinished);
}

void Checkpoint::commit(CheckpointState state, std::span<const ResultTile> sums) {
  data_.flush();
  const std::string lines = format_checkpoint(state, schedule_->job);
  file_.write(lines, [&](const File& file) {
    Index at = count_of(lines);
    for (const ResultTile& tile : sums) tile.copy_to(file, std::exchange(at, at + tile.bytes()));
  });
  saved_ = std::make_unique<CheckpointFile>(
      CheckpointFile{std::move(state), File::open(file_.path()), count_of(lines)});
}

}  // namespace einfold
