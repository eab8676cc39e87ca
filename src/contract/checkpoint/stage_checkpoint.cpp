#include "contract/checkpoint/stage_checkpoint.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/errors.h"
#include "contract/checkpoint/digest.h"
#include "contract/run/executor.h"
#include "contract/schedule/assemble.h"
#include "contract/schedule/compile.h"
#include "machine/sparse_room.h"
#include "runtime/queues.h"

namespace einfold {
namespace {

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

bool reads_result(const StageChoices& reader, const StageChoices& producer) {
  const Home result = producer.piece.back().home.value_or(Home{});
  return std::ranges::any_of(reader.piece, [&](const Value& value) {
    return value.is_input() && value.home && value.home->storage == result.storage &&
           value.home->offset == result.offset;
  });
}

}  // namespace

StageCheckpoint::StageCheckpoint(std::shared_ptr<const Schedule> planned,
                                 std::span<const Storage> storages, const RunControl& control)
    : Checkpoint(nullptr, planned->machine.scratch), schedule_(std::move(planned)) {
  await_stream(storages, control.stream);
  const std::string data_digest =
      digest_of_data(schedule_->job, storages, schedule_->machine.threads, control.should_stop);
  if (std::optional<CheckpointState> found = find(schedule_->job, data_digest)) {
    state_ = std::move(*found);
    if (resume(control.should_stop)) return;
  }
  const Program& program = schedule_->program;
  for (const Stage& stage : program.stages) check_iterations(stage.tiling);
  data_.reserve(program.rest(Tier::scratch));
  open_storages();
  state_ = CheckpointState::initial(schedule_->job, schedule_->tree, program.stages.size());
  state_.data_digest = data_digest;
  state_.choices = std::make_shared<const ProgramChoices>(program.choices);
  state_.machine = schedule_->machine;
  commit(schedule_->job);
}

void StageCheckpoint::open_storages() {
  storages_.assign(schedule_->job.tier_storage(Tier::scratch) + 1, {.file = &data_});
  for (const PackedIntermediate& packed : schedule_->program.packed) {
    const PackedArray& array = packed_.emplace_back(packed.array_in(storages_).without_mirrors());
    storages_.push_back({.device = {Place::file}, .packed = &array});
  }
}

std::optional<Program> StageCheckpoint::saved_program(const Job& job) const {
  const Machine& now = schedule_->machine;
  if (state_.choices) return reassemble(job, now, *state_.choices);
  Machine machine = state_.machine;
  machine.devices = now.devices;
  machine.durable = true;
  try {
    Job as_released = job;
    as_released.widens_sums = as_released.keeps_operand_types = false;
    as_released.symmetries.clear();
    const Program program = compile(as_released, state_.tree, machine);
    if (digest_of_program(program) != state_.program_digest) return std::nullopt;
    return reassemble(job, now, program.choices);
  } catch (const BudgetError&) {
    return std::nullopt;
  }
}

bool StageCheckpoint::resume(const std::function<bool()>& should_stop) {
  const Machine& now = schedule_->machine;

  if (devices_text(state_.machine) != devices_text(now)) {
    file_.refuse(
        concat("is for ", devices_text(state_.machine), ", but this run has ", devices_text(now)));
  }
  Job job = schedule_->job;
  job.keeps_slices = state_.keeps_slices;
  job.choices = nullptr;
  std::optional<Program> program = saved_program(job);
  if (!program || state_.stage >= count_of(program->stages)) {
    warn_of_redo("was planned for operands in other places, or by another release");
    return false;
  }
  check_budget(program->device_bytes(), now.usable_device_bytes(), "--device-memory", file_.folder);
  check_budget(program->host_bytes(), now.host_budget - sparse_room(now), "--host-memory",
               file_.folder);
  if (!reserve(program->rest(Tier::scratch), &state_)) return false;
  schedule_ = std::make_shared<const Schedule>(
      Schedule{std::move(job), state_.tree, now, std::move(*program)});
  open_storages();
  for (auto* list : {&state_.done, &state_.sum_bytes})
    list->resize(schedule_->program.devices.size());
  state_.sum_checksums.resize(state_.done.size());
  const std::vector<StageChoices>& stages = schedule_->program.choices.stages;
  const bool has_lost_tiles = drop_damaged(
      count_of(stages),
      [&](int reader, int producer) { return reads_result(stages[reader], stages[producer]); },
      [&](int index) { return saved_checksum(index, should_stop); });
  if (has_lost_sum_ && !has_lost_tiles) warn_of_redo("has a damaged sum", "that sum");
  state_.choices = std::make_shared<const ProgramChoices>(schedule_->program.choices);
  return true;
}

// Also takes back the iterations of any unfinished sum that is damaged.
std::uint64_t StageCheckpoint::saved_checksum(int stage, const std::function<bool()>& should_stop) {
  const Program& program = schedule_->program;
  if (stage + 1 == count_of(program.stages)) return 0;  // the copy to the output saves nothing
  const Stage& planned = program.stages[stage];
  const Shares all(planned, stage == 0 ? program.slice_range : std::nullopt);
  const bool is_complete = stage < state_.stage;
  std::uint64_t found = is_complete ? idle_checksum(stage, all) : 0;
  for (int device = 0; device < planned.cost.devices; ++device) {
    Shares shares = all;
    for (Index left = is_complete ? size_limit : state_.done[device]; left > 0;) {
      check_stop(should_stop);
      const Portion portion = shares.take(std::min(left, planned.tiling.unit_length()))[device];
      if (portion.span.empty()) break;
      left -= portion.span.size();
      if (!portion.unfinished) {
        found += checksum(stage, device, portion.span);
      } else if (!is_sum_intact(device, portion.span.begin)) {
        state_.done[device] -= portion.span.size();
        has_lost_sum_ = true;
      }
    }
  }
  return found;
}

bool StageCheckpoint::is_sum_intact(int device, Index iteration) const {
  const File saved = File::open(file_.path());
  const Job& job = schedule_->job;
  const ResultTile tile(schedule_->program.stages[stage()], device, iteration, storages_);
  const Index offset =
      std::reduce(state_.sum_bytes.begin(), state_.sum_bytes.begin() + device, state_.sums_offset);
  if (state_.sum_bytes[device] != tile.bytes() || offset + tile.bytes() > saved.size())
    return false;
  const StoredTile sum({.file = &saved}, offset, job.work_type, job.work_type,
                       simplify(Axes{{tile.stored().elements(), 1, 0, 0}}));
  return !state_.choices || digest(sum) == state_.sum_checksums[device];
}

std::uint64_t StageCheckpoint::digest(const StoredTile& tile) const {
  return digest_of_tile(tile, size_of(schedule_->job.work_type), schedule_->program.threads, {});
}

// A sum over the tiles, so that the checksum does not depend on the division into portions.
std::uint64_t StageCheckpoint::checksum(int stage, int device, Span iterations) const {
  const Stage& planned = schedule_->program.stages[stage];
  const Index length = planned.tiling.unit_length();
  std::uint64_t sum = 0;
  for (Index at = iterations.begin; at < iterations.end; at = round_up(at + 1, length)) {
    const std::uint64_t odd_weight = (2 * (at / length)) + 1;
    sum += odd_weight * digest(ResultTile(planned, device, at, storages_).stored());
  }
  return sum;
}

std::uint64_t StageCheckpoint::idle_checksum(int stage, const Shares& shares) const {
  std::uint64_t sum = 0;
  shares.for_each_idle_tile(
      [&](int device, Index at) { sum += checksum(stage, device, {at, at + 1}); });
  return sum;
}

Index StageCheckpoint::portion_limit(const Shares& shares) const {
  const StageChoices& chosen = schedule_->program.choices.stages[stage()];
  const double each = chosen.seconds / (chosen.tiling.iterations() / chosen.devices);
  const double so_far = each * static_cast<double>(std::ranges::max(shares.done()));
  const double seconds = save_interval(so_far, chosen.pause_seconds);
  return static_cast<Index>(std::clamp<double>(seconds / each, 1, size_limit));
}

void StageCheckpoint::save(const Shares& shares, std::span<const Portion> portions) {
  const Stage& current = schedule_->program.stages[stage()];
  const File saved = File::open(file_.path());
  state_.sum_bytes.resize(portions.size());
  state_.sum_checksums.assign(portions.size(), 0);
  std::vector<ResultTile> unfinished;
  Index offset = state_.sums_offset;
  for (int device = 0; device < count_of(portions); ++device) {
    const Portion& portion = portions[device];
    const Index carried = std::exchange(state_.sum_bytes[device], 0);
    offset += carried;
    if (portion.span.empty()) continue;
    const ResultTile tile(current, device, portion.span.end - 1, storages_);
    if (portion.continues) tile.add_from(saved, offset - carried);
    if (!portion.unfinished) {
      state_.checksums[stage()] += checksum(stage(), device, portion.span);
      continue;
    }
    state_.sum_bytes[device] = tile.bytes();
    state_.sum_checksums[device] = digest(tile.stored());
    unfinished.push_back(tile);
  }
  state_.done = shares.finished() ? std::vector<Index>{} : shares.done();
  if (shares.finished()) {
    state_.checksums[stage()] += idle_checksum(stage(), shares);
    ++state_.stage;
  }
  commit(schedule_->job, unfinished);
}

}  // namespace einfold
