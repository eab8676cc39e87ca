#include "contract/checkpoint/checkpoint.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/errors.h"
#include "contract/checkpoint/digest.h"
#include "contract/run/executor.h"
#include "contract/run/result_tile.h"
#include "contract/schedule/compile.h"
#include "store/pending_file.h"

namespace einfold {
namespace {

// A portion takes this share of the modelled time that its stage has run so far, within bounds.
constexpr double portion_share = 1.0 / 8;
constexpr double least_portion_seconds = 0.02;
constexpr double most_portion_seconds = 60;

// It also takes this many times what a pause costs: the steps hoisted out of the loops, and the
// transfer of an unfinished sum to and from two files.
constexpr double pause_factor = 10;
constexpr double sum_transfers = 4;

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

}  // namespace

File take_data_file(const std::string& folder, std::string_view name) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  const std::string path = concat(folder, "/", name);
  File file(error ? -1 : open(path.c_str(), O_CREAT | O_RDWR | O_CLOEXEC, 0666), path);
  if (file.descriptor() < 0) {
    fail_setup("cannot write to --checkpoint ", folder, ": ",
               error ? error.message() : system_reason(), ".");
  }
  // Where the file system has no locks, the run goes on without.
  if (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail_setup("another run is using --checkpoint ", folder, ". Give each run its own folder.");
  }
  return file;
}

void flush_folder(const std::string& folder) {
  const File file(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), folder);
  if (file.descriptor() >= 0) fsync(file.descriptor());
}

std::optional<CheckpointFile> find_checkpoint(const std::string& folder, const Job& job) {
  std::optional<CheckpointFile> found = read_checkpoint(folder);
  if (found && found->state.job_digest != digest_of_job(job)) {
    refuse_checkpoint(
        folder, "is of other inputs: its subscripts, shapes, types, precision or slices differ");
  }
  return found;
}

Checkpoint::Checkpoint(std::shared_ptr<const Schedule> planned, std::span<const Storage> storages,
                       const RunControl& control)
    : outline_(std::move(planned)),
      folder_(outline_->machine.scratch),
      data_(take_data_file(folder_, "einfold.data")) {
  const Job& job = outline_->job;
  const Machine& machine = outline_->machine;
  await_stream(storages, control.stream);
  const std::string data_digest =
      digest_of_data(job, storages, machine.threads, control.should_stop);
  if (std::optional<CheckpointFile> found = find_checkpoint(folder_, job)) {
    saved_ = std::make_unique<CheckpointFile>(std::move(*found));
    resume(data_digest);
    return;
  }
  for (const Stage& stage : outline_->program.stages) check_iterations(stage.tiling);
  data_.reserve(outline_->program.rest(Rest::scratch));
  commit({digest_of_job(job), data_digest, digest_of_program(outline_->program), outline_->tree,
          job.keeps_slices, machine},
         [](const File& /*file*/, Index /*offset*/) {});
}

void Checkpoint::resume(const std::string& data_digest) {
  const CheckpointState& state = saved_->state;
  const Machine& now = outline_->machine;
  if (state.data_digest != data_digest) {
    refuse_checkpoint(folder_, "is of other inputs: the operands' values or layouts differ");
  }
  if (devices_text(state.machine) != devices_text(now)) {
    refuse_checkpoint(folder_, concat("is for ", devices_text(state.machine), ", but this run has ",
                                      devices_text(now)));
  }
  Machine machine = state.machine;
  machine.devices = now.devices;
  machine.scratch = folder_;
  machine.durable = true;
  Job job = outline_->job;
  job.keeps_slices = state.keeps_slices;
  Program program = compile(job, state.tree, machine);
  if (digest_of_program(program) != state.program_digest) {
    refuse_checkpoint(folder_,
                      "was planned by another release of einfold, or for operands in other places");
  }
  if (data_.size() < program.rest(Rest::scratch)) {
    refuse_checkpoint(folder_, concat("is damaged: ", data_.name(), " is missing or cut short"));
  }
  check_budget(program.device_bytes(), now.usable_device_bytes(), "--device-memory", folder_);
  check_budget(program.host_bytes(), now.host_budget, "--host-memory", folder_);
  program.threads = std::min(program.threads, now.threads);
  outline_ = std::make_shared<const Schedule>(
      Schedule{std::move(job), state.tree, now, std::move(program)});
}

Index Checkpoint::portion_limit(const Shares& shares) const {
  const Stage& current = outline_->program.stages[stage()];
  const double iterations = current.tiling.iterations() / current.cost.devices;
  const double each = current.cost.seconds / iterations;
  const double so_far = each * static_cast<double>(std::ranges::max(shares.done()));
  const double sum_seconds =
      sum_transfers * current.profile.back().bytes / saved_->state.machine.rates.file_bandwidth;
  const double seconds =
      std::max(std::clamp(portion_share * so_far, least_portion_seconds, most_portion_seconds),
               pause_factor * (current.cost.hoisted_seconds + sum_seconds));
  return static_cast<Index>(std::clamp<double>(seconds / each, 1, size_limit));
}

void Checkpoint::save(const Shares& shares, std::span<const Portion> portions,
                      std::span<const Storage> storages) {
  const Stage& current = outline_->program.stages[stage()];
  CheckpointState state = saved_->state;
  state.sum_bytes.resize(portions.size());
  std::vector<ResultTile> unfinished;
  Index offset = saved_->sums_offset;
  for (int device = 0; device < count_of(portions); ++device) {
    const Portion& portion = portions[device];
    const Index carried = std::exchange(state.sum_bytes[device], 0);
    if (!portion.continues && !portion.unfinished) continue;
    const ResultTile tile(current, device, portion.span.end - 1, storages);
    if (portion.continues) tile.add_from(saved_->file, offset);
    offset += carried;
    if (!portion.unfinished) continue;
    state.sum_bytes[device] = tile.bytes();
    unfinished.push_back(tile);
  }
  state.done = shares.finished() ? std::vector<Index>{} : shares.done();
  if (shares.finished()) {
    ++state.stage;
    state.sum_bytes.clear();
  }
  commit(std::move(state), [&](const File& file, Index at) {
    for (const ResultTile& tile : unfinished) {
      tile.copy_to(file, at);
      at += tile.bytes();
    }
  });
}

void Checkpoint::commit(CheckpointState state,
                        const std::function<void(const File&, Index)>& write_sums) {
  data_.flush();
  const std::string path = checkpoint_path(folder_);
  const std::string lines = format_checkpoint(state);
  PendingFile pending(path);
  pending.file().write(lines.data(), count_of(lines), 0);
  write_sums(pending.file(), count_of(lines));
  pending.commit();
  flush_folder(folder_);
  saved_ = std::make_unique<CheckpointFile>(
      CheckpointFile{std::move(state), File::open(path), count_of(lines)});
}

void Checkpoint::remove() const {
  unlink(checkpoint_path(folder_).c_str());
  unlink(data_.name().c_str());
}

}  // namespace einfold
