#include "contract/checkpoint/checkpoint.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>

#include "base/errors.h"
#include "base/log.h"
#include "runtime/shared_file.h"

namespace einfold {
namespace {

// The work between two saves takes this share of the time so far, within bounds, and at least
// `pause_factor` times as long as a save.
constexpr double interval_share = 1.0 / 8;
constexpr double least_interval_seconds = 0.02;
constexpr double most_interval_seconds = 60;
constexpr double pause_factor = 10;

File open_data_file(Group& group, const StateFile& file) {
  const std::string path = file.path("data");
  std::optional<File> own;
  if (group.rank() == 0) own = lock_data_file(file.folder, path);
  group.roll_call();
  return own ? std::move(*own) : open_shared(path, path);
}

}  // namespace

File lock_data_file(const std::string& folder, const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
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

std::optional<CheckpointState> read_checkpoint(const StateFile& file, const Job& job,
                                               Group* group) {
  if (group == nullptr) return file.parse(file.read_lines(), job);
  return file.parse(group->broadcast_text(group->rank() == 0 ? file.read_lines() : "", 0), job);
}

double save_interval(double so_far, double pause) {
  return std::max(
      std::clamp(interval_share * so_far, least_interval_seconds, most_interval_seconds),
      pause_factor * pause);
}

Checkpoint::Checkpoint(Group* group, std::string folder)
    : group_(group != nullptr ? *group : alone_),
      file_{std::move(folder), group != nullptr},
      data_(open_data_file(group_, file_)) {}

std::optional<CheckpointState> Checkpoint::find(const Job& job, const std::string& data_digest) {
  std::optional<CheckpointState> found = read_checkpoint(file_, job, &group_);
  if (!found && file_.exists()) warn_of_redo("is damaged");
  if (found && found->data_digest != data_digest) {
    file_.refuse(concat("is of other inputs: the operands' values",
                        file_.of_ranks ? "" : " or layouts", " differ"));
  }
  return found;
}

bool Checkpoint::reserve(Index bytes, const CheckpointState* saved) {
  if (group_.largest(data_.size() < bytes ? 1 : 0) == 0) return true;
  // Version 1 has no checksums to tell what a short file has kept.
  if (saved != nullptr && saved->checksums.empty()) {
    warn_of_redo("is damaged");
    return false;
  }
  if (group_.rank() == 0) data_.reserve(bytes);
  group_.roll_call();
  // An NFS client keeps the size that it saw when the file was opened.
  if (group_.rank() != 0) data_ = open_shared(data_.name(), data_.name());
  return true;
}

// The data of a version 1 checkpoint is trusted, and gets its checksums here.
bool Checkpoint::drop_damaged(int stages, const std::function<bool(int, int)>& reads,
                              const std::function<std::uint64_t(int)>& checksum_of) {
  const bool is_version_1 = state_.checksums.empty();
  state_.checksums.resize(stages);
  bool is_damaged = false;
  for (int stage = std::min(state_.stage, stages - 1); stage >= 0; --stage) {
    int reader = stage + 1;
    while (reader < state_.stage && !reads(reader, stage)) ++reader;
    if (reader < state_.stage) continue;
    std::uint64_t found = checksum_of(stage);
    group_.sum(&found, 1, DType::uint64);
    if (is_version_1) state_.checksums[stage] = found;
    if (found == state_.checksums[stage]) continue;
    is_damaged = true;
    state_.stage = stage;
    state_.done.clear();
    std::fill(state_.checksums.begin() + stage, state_.checksums.end(), 0);
  }
  if (is_damaged) {
    warn_of_redo("has damaged data",
                 concat("the work from ", file_.of_ranks ? "pass " : "stage ", stage() + 1, " on"));
  }
  return is_damaged;
}

void Checkpoint::commit(const Job& job, std::span<const ResultTile> sums) {
  data_.flush();
  hand_over(group_, data_);
  if (group_.rank() == 0) {
    const std::string lines = file_.format(state_, job);
    PendingFile pending(file_.path());
    pending.file().write(lines.data(), count_of(lines), 0);
    Index at = state_.sums_offset = count_of(lines);
    for (const ResultTile& tile : sums)
      tile.copy_to(pending.file(), std::exchange(at, at + tile.bytes()));
    pending.commit();
    // Else a power cut could bring back an older state, whose data later stages have overwritten.
    const File parent(open(file_.folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), file_.folder);
    if (parent.descriptor() >= 0) fsync(parent.descriptor());
  }
  group_.roll_call();
}

void Checkpoint::remove() {
  group_.roll_call();
  if (group_.rank() != 0) return;
  for (const char* suffix : {"state", "data"}) unlink(file_.path(suffix).c_str());
}

void Checkpoint::warn_of_redo(std::string_view reason, std::string_view redone) const {
  if (group_.rank() != 0) return;
  warn(concat("the checkpoint in ", file_.folder, " ", reason, ", so ", redone, " is done again."));
}

}  // namespace einfold
