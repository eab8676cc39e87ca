// Keeps a run's progress in a folder, so that it can be resumed after any kind of death.
//
// Every result but the output rests in the folder's data file, and no stage overwrites its inputs.
// A portion of a stage can therefore be run again with the same effect. The one exception is a sum
// that spans portions, and that is kept in the state file, which is replaced as a whole.
#pragma once

#include "contract/checkpoint/checkpoint_file.h"
#include "contract/schedule/report.h"
#include "contract/schedule/shares.h"
#include "einfold/einfold.hpp"
#include "store/storage.h"

namespace einfold {

// Makes the folder, and opens that file in it for this process alone.
File take_data_file(const std::string& folder, std::string_view name);

// Else a power cut could bring back an older state, whose data later stages have overwritten.
void flush_folder(const std::string& folder);

// The state in the folder, if any. Throws if it is of another job.
std::optional<CheckpointFile> find_checkpoint(const std::string& folder, const Job& job);

class Checkpoint {
 public:
  // Takes the folder for this run alone. Throws if what it holds is of other inputs.
  Checkpoint(std::shared_ptr<const Schedule> planned, std::span<const Storage> storages,
             const RunControl& control);

  // The plan with which the checkpoint was begun.
  const std::shared_ptr<const Schedule>& outline() const { return outline_; }

  const File& data() const { return data_; }
  int stage() const { return saved_->state.stage; }
  const std::vector<Index>& done() const { return saved_->state.done; }

  // The iterations that a device may run before the next save(). It reads no clock, so that sums
  // are rounded alike however often the run is interrupted.
  Index portion_limit(const Shares& shares) const;

  // Records that these portions of the current stage have been run.
  void save(const Shares& shares, std::span<const Portion> portions,
            std::span<const Storage> storages);

  // For when the output is complete.
  void remove() const;

 private:
  void resume(const std::string& data_digest);
  void commit(CheckpointState state, const std::function<void(const File&, Index)>& write_sums);

  std::shared_ptr<const Schedule> outline_;
  std::string folder_;
  File data_;
  std::unique_ptr<CheckpointFile> saved_;
};

}  // namespace einfold
