// Keeps a run's progress in a folder, so that it can be resumed after any kind of death. The data
// file holds each stage's result, and the state file, which is replaced atomically, says how much
// of that is finished. A subclass knows where one process, or the ranks, put which tile.
#pragma once

#include "contract/checkpoint/state_file.h"
#include "contract/run/result_tile.h"

namespace einfold {

// Makes the folder and opens the file in it. Throws if another run has that file locked.
File lock_data_file(const std::string& folder, const std::string& path);

// The state in `file`, as StateFile::parse() gives it. With a group, rank 0 reads it for all.
std::optional<CheckpointState> read_checkpoint(const StateFile& file, const Job& job,
                                               Group* group = nullptr);

// The seconds of work before the next save, after `so_far` of work and for saves that take `pause`.
double save_interval(double so_far, double pause);

// With a group, all functions but the accessors are collective.
class Checkpoint {
 public:
  const File& data() const { return data_; }
  int stage() const { return state_.stage; }

  // Call once the output is complete.
  void remove();

 protected:
  // Locks the folder against other runs.
  Checkpoint(Group* group, std::string folder);

  // Warns if the state file is damaged, and throws if it belongs to other inputs.
  std::optional<CheckpointState> find(const Job& job, const std::string& data_digest);

  // Gives the data file its size. False, with a warning, if `saved` cannot then be trusted.
  bool reserve(Index bytes, const CheckpointState* saved = nullptr);

  // Rewinds to the latest stage whose inputs, and all later stages' inputs, are intact, and returns
  // whether work was lost. reads(a, b) tells whether stage a reads the result of stage b.
  // checksum_of(stage) is this rank's term for the tiles of the stage that count as finished.
  bool drop_damaged(int stages, const std::function<bool(int, int)>& reads,
                    const std::function<std::uint64_t(int)>& checksum_of);

  // Flushes the data file, and then writes `state_` with these unfinished sums.
  void commit(const Job& job, std::span<const ResultTile> sums = {});

  void warn_of_redo(std::string_view reason, std::string_view redone = "all the work") const;

  Group alone_;
  Group& group_;
  StateFile file_;
  File data_;
  CheckpointState state_;
};

}  // namespace einfold
